"""Typed data as the few types that travel."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

import msgspec

from nexusnotify.errors import InvalidData
from nexusnotify.limits import MAX_DATA_BYTES, quoted, size_text
from nexusnotify.model import microseconds, time_at

_KEPT = bytes, bytearray, memoryview, datetime
_ALLOWED = (
    "data may hold bytes, text, None, booleans, numbers, times, UUIDs and enums, and lists, "
    "dicts, dataclasses, models and numpy arrays of those"
)
# Not times, which have no zone, nor complex numbers or records.
_NUMPY_KINDS = "biufSUTO"
_SUBCLASSES: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    float: float.__float__,
    int: int.__int__,
    bytes: bytes,
    datetime: lambda time: time_at(microseconds(time, "the datetime")),
    timedelta: lambda span: timedelta(span.days, span.seconds, span.microseconds),
}


def plain_form(data: Any) -> Any:
    return msgspec.to_builtins(data, builtin_types=_KEPT, enc_hook=_simpler)


def with_plain_keys(data: Any) -> Any:
    """msgspec would spell a key by its own `__str__`, and let one key replace another."""
    if isinstance(data, list | tuple):
        return list(map(with_plain_keys, data))
    if not isinstance(data, Mapping):
        return data
    keys = [str.__str__(k) if isinstance(k, str) else plain_form(k) for k, _ in data.items()]
    if len(set(keys)) < len(keys):
        ((twice, _),) = Counter(keys).most_common(1)
        raise InvalidData(f"data holds a dict with the key {quoted(twice)} twice (rename one)")
    return dict(zip(keys, map(with_plain_keys, data.values()), strict=True))


def too_large(size: str) -> InvalidData:
    return InvalidData(
        f"data is {size}; the limit is {size_text(MAX_DATA_BYTES)} (send a link to it instead)"
    )


def _simpler(value: Any) -> Any:
    """For what msgspec does not know. It imports none of the libraries that it allows for."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _from_numpy(value)
    if is_pydantic(type(value)):
        # By name, since an alias may be for one direction only.
        fields = value.model_dump(by_alias=False, round_trip=True)
        return msgspec.to_builtins(fields, builtin_types=_KEPT, enc_hook=_simpler_in_model)
    if isinstance(value, Mapping):
        return with_plain_keys(value)
    for kind, convert in _SUBCLASSES.items():
        if isinstance(value, kind):
            return convert(value)
    raise InvalidData(
        f"data holds {quoted(value)}, of type {type(value).__name__}; {_ALLOWED} (convert it first)"
    )


def _simpler_in_model(value: Any) -> Any:
    """Such as a URL, a path or an address."""
    try:
        return _simpler(value)
    except InvalidData:
        core = sys.modules["pydantic_core"]
        if isinstance(value, datetime) or hasattr(value, "get_secret_value"):
            raise  # a secret would arrive as asterisks
        return core.to_jsonable_python(value, fallback=_simpler)


def _from_numpy(value: Any) -> Any:
    if value.dtype.kind not in _NUMPY_KINDS or value.dtype.char == "g":
        raise InvalidData(
            f"data holds numpy's {value.dtype}, which has no plain form "
            "(convert it to aware datetimes, or to numbers of at most 64 bits)"
        )
    if value.size > MAX_DATA_BYTES:  # each item takes a byte at least
        raise too_large(size_text(value.nbytes))
    return value.tolist()


def is_pydantic(kind: Any) -> bool:
    """Whether it is a model or one of pydantic's dataclasses."""
    return isinstance(kind, type) and hasattr(kind, "__pydantic_validator__")
