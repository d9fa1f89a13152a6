"""Decides, at the source's node, which readings one subscription can do without.

A sent reading carries all that is needed to foresee those after it, so the receiver keeps no state
but the last one of each series. Forgetting a series here is thus always safe: its next reading is
sent. What is not safe is to lose a reading that was chosen, or to add one that was not.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

from msgspec.structs import replace

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import KIB, quoted
from nexusnotify.predict.predictors import Constant, Predictor, predictor_named
from nexusnotify.predict.tolerances import MAX_SERIES, number_at
from nexusnotify.selectors.filters import Rows
from nexusnotify.tasks import log
from nexusnotify.wire.batch import MAX_PARAMETERS, Batch, Parameters
from nexusnotify.wire.places import Filter

_SERIES_BYTES = 400
_FIELD_BYTES = 600
_PAGE_PARAMETER_BYTES = 512 * KIB  # so that a page fits a frame
# Another machine's `exp` or `sin` may differ in the last digits.
_ROUNDING = 1e-12

_Name = tuple[str, str | None]  # the event and the key
_Values = list[float | None]


class _Series:
    """Its models have seen every reading. The rest is of the last one that was sent."""

    __slots__ = ("arrived_at", "models", "parameters", "seen_us", "time_us", "values")

    def __init__(self, models: list[Predictor], time_us: int) -> None:
        self.models = models
        self.seen_us = [time_us] * len(models)
        self.time_us = time_us
        self.arrived_at = -math.inf
        self.values: _Values = [None] * len(models)
        self.parameters: Parameters = []


class Thinner:
    """`reserve` is asked for the memory of each new series. One without it is sent whole."""

    def __init__(self, filter: Filter, reserve: Callable[[int], bool]) -> None:
        self.size_bytes = 0
        self._room_bytes = _PAGE_PARAMETER_BYTES
        self._bounds = filter.bounds
        self._units = filter.units
        self._reserve = reserve
        self._silence_s = min(bound.max_silence_s for bound in self._bounds)
        self._series: dict[_Name, _Series] = {}
        try:
            self._kinds = [predictor_named(bound.model) for bound in self._bounds]
        except InvalidArgument as error:
            self._kinds = []
            _warn_once(str(error))
        self._is_constant = all(kind is Constant for kind in self._kinds)

    def begin_page(self) -> None:
        self._room_bytes = _PAGE_PARAMETER_BYTES

    def thin(self, batch: Batch) -> Batch:
        """The rows to send, with their models' parameters. It may have none."""
        columns, value_of = batch.columns(), Rows(batch).values_in(self._units)
        names = zip(columns.events, columns.extras.keys or repeat(None), strict=False)
        fields = [bound.field for bound in self._bounds]
        rows: list[int] = []
        parameters: list[Parameters | None] = []
        for row, (name, time_us) in enumerate(zip(names, columns.times_us, strict=True)):
            data = value_of(row)
            try:
                series = self._series.get(name) or self._begin(name, time_us)
                values = [number_at(data, field) for field in fields]
                if series and self._withholds(series, values, time_us, batch.time):
                    continue
            except Exception as error:  # a model is other people's code
                series = None
                self._give_up(name, error)
            rows.append(row)
            parameters.append(self._fitted(series) if series and not self._is_constant else None)
        sent = columns.take(rows)
        extras = replace(sent.extras, parameters=parameters if any(parameters) else None)
        return sent._replace(extras=extras).pack(batch.time, batch.born, batch.last)

    def _fitted(self, series: _Series) -> Parameters | None:
        """A reading that goes without its parameters foresees nothing."""
        self._room_bytes -= sum(3 + 9 * len(one or ()) for one in series.parameters)
        if self._room_bytes >= 0:
            return series.parameters
        series.arrived_at = -math.inf
        return None

    def _size_of(self, name: _Name) -> int:
        return _SERIES_BYTES + len(name[0]) + len(name[1] or "") + _FIELD_BYTES * len(self._kinds)

    def _begin(self, name: _Name, time_us: int) -> _Series | None:
        if not self._kinds:
            return None
        size_bytes = self._size_of(name)
        if len(self._series) >= MAX_SERIES or not self._reserve(size_bytes):
            _warn_once("there is no room for the models of more series")
            return None
        self.size_bytes += size_bytes
        series = self._series[name] = _Series([kind() for kind in self._kinds], time_us)
        return series

    def _withholds(self, series: _Series, values: _Values, time_us: int, arrived_at: float) -> bool:
        if not self._is_constant:
            for at, value in enumerate(values):
                if value is not None:
                    series.models[at].observe(value, (time_us - series.seen_us[at]) / 1e6)
                    series.seen_us[at] = time_us
        elapsed_s = (time_us - series.time_us) / 1e6
        silent_s = max(abs(elapsed_s), arrived_at - series.arrived_at)
        if silent_s < self._silence_s and self._foresees(series, values, elapsed_s):
            return True
        series.values, series.time_us, series.arrived_at = values, time_us, arrived_at
        series.parameters = [
            None if value is None else _checked(model.parameters())
            for model, value in zip(series.models, values, strict=True)
        ]
        return False

    def _foresees(self, series: _Series, values: _Values, elapsed_s: float) -> bool:
        for at, value in enumerate(values):
            last, parameters = series.values[at], series.parameters[at]
            if value is None or last is None or parameters is None:
                return False
            estimate = self._kinds[at].predict(last, parameters, elapsed_s)
            margin = 0.0 if estimate == last else _ROUNDING * abs(estimate)
            if not abs(estimate - value) + margin <= self._bounds[at].error:  # also for a NaN
                return False
        return True

    def _give_up(self, name: _Name, error: Exception) -> None:
        """The series starts afresh with its next reading."""
        if self._series.pop(name, None):
            size_bytes = self._size_of(name)
            self._reserve(-size_bytes)
            self.size_bytes -= size_bytes
        models = ", ".join(quoted(bound.model) for bound in self._bounds)
        _warn_once(f"a model among {models} failed with {type(error).__name__}")


def _checked(parameters: Sequence[Any]) -> tuple[float, ...]:
    numbers = tuple(map(float, parameters))
    if len(numbers) > MAX_PARAMETERS or not all(map(math.isfinite, numbers)):
        raise ValueError
    return numbers


@lru_cache(maxsize=256)
def _warn_once(problem: str) -> None:
    log.warning("readings are sent that a tolerance might have withheld: %s", problem)
