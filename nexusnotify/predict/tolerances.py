"""Tolerances, and what the source's node and the receiver must work out alike."""

import math
import sys
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import MAX_NAME_BYTES, check_seconds, check_text, quoted
from nexusnotify.predict.predictors import predictor_named
from nexusnotify.wire.places import MAX_BOUNDS, Bound, Bounds

MAX_SERIES = 100_000
_EXACT_UP_TO = 2**53


@dataclass(frozen=True, slots=True)
class Tolerance:
    """A reading is withheld if `model` foresees it to within `error`.

    It is sent all the same once `max_silence` seconds have passed since the last one that was.
    """

    error: float
    _: KW_ONLY
    max_silence: float | None = None
    model: str = "constant"

    def __post_init__(self) -> None:
        error: object = self.error
        is_number = isinstance(error, int | float) and not isinstance(error, bool)
        if not is_number or not 0 <= self.error <= sys.float_info.max:
            raise InvalidArgument(f"error is {quoted(error)}; give a finite number, at least 0")
        if self.max_silence is not None:
            check_seconds("max_silence", self.max_silence, 1e-6, 1e9)
        check_text("model", self.model, MAX_NAME_BYTES)
        predictor_named(self.model)


def checked_bounds(tolerance: object) -> Bounds:
    """Check what was given to `subscribe`."""
    if tolerance is None:
        return ()
    if not isinstance(tolerance, Mapping) or not all(
        isinstance(one, Tolerance) for one in tolerance.values()
    ):
        raise InvalidArgument(
            f"tolerance is {quoted(tolerance)}; give a dict, as in {{'level': Tolerance(0.1)}}"
        )
    if len(tolerance) > MAX_BOUNDS:
        raise InvalidArgument(
            f"tolerance has {len(tolerance):,} fields; the limit is {MAX_BOUNDS} "
            "(use several subscriptions)"
        )
    for field in tolerance:
        if not check_text("a field in tolerance", field, MAX_NAME_BYTES):
            raise InvalidArgument("a field in tolerance has no name; the data itself is 'data'")
    return tuple(
        Bound(str(field), float(one.error), float(one.max_silence or math.inf), one.model)
        for field, one in sorted(tolerance.items())
    )


def number_at(data: Any, field: str) -> float | None:
    """The field as a float, unless it is missing, no number, or one that no float can stand for."""
    if type(data) is not dict:
        value = data if field == "data" else None
    else:
        value = data[field] if field in data else _nested(data, field)
    if type(value) is float:
        return value if math.isfinite(value) else None
    return float(value) if type(value) is int and abs(value) <= _EXACT_UP_TO else None


def _nested(data: dict[Any, Any], field: str) -> Any:
    """A name may itself hold a dot, as in `air.pm2.5`."""
    dot = field.find(".")
    while dot >= 0:
        if type(inner := data.get(field[:dot])) is dict:
            return number_at(inner, field[dot + 1 :])
        dot = field.find(".", dot + 1)
    return None
