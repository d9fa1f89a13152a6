"""Typed data as the few types that travel, and back again."""

import sys
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

import msgspec

from nexusnotify.errors import InvalidArgument, InvalidData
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
    Mapping: dict,
}


def plain_form(data: Any) -> Any:
    return msgspec.to_builtins(data, builtin_types=_KEPT, enc_hook=_simpler)


def too_large(size_bytes: int) -> InvalidData:
    return InvalidData(
        f"data is {size_text(size_bytes)}; the limit is {size_text(MAX_DATA_BYTES)} "
        "(send a link to it instead)"
    )


def _simpler(value: Any) -> Any:
    """For what msgspec does not know. Neither numpy nor pydantic is imported for it."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _from_numpy(value)
    if _is_pydantic(type(value)):
        fields = value.model_dump(by_alias=True, round_trip=True)
        return msgspec.to_builtins(fields, builtin_types=_KEPT, enc_hook=_simpler_in_model)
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
        raise too_large(value.nbytes)
    return value.tolist()


def _is_pydantic(kind: Any) -> bool:
    return hasattr(kind, "__pydantic_validator__") and hasattr(kind, "model_dump")


def reader_of(kind: Any) -> Callable[[Any], Any]:
    """A function that makes a `kind` of a plain form, and raises if that does not fit."""
    if _is_pydantic(kind):
        return kind.model_validate  # type: ignore[no-any-return]
    try:
        known = msgspec.inspect.type_info(kind)
    except (TypeError, NameError) as error:
        raise InvalidArgument(f"type is {quoted(kind)}, which cannot be read: {error}") from None
    if isinstance(known, msgspec.inspect.CustomType) and kind is not object and not _is_numpy(kind):
        raise InvalidArgument(
            f"type is {quoted(kind)}; give a dataclass, a msgspec or pydantic model, "
            "or a type such as list[float]"
        )
    return partial(msgspec.convert, type=kind, dec_hook=_typed)


def _is_numpy(kind: Any) -> bool:
    return getattr(kind, "__module__", None) == "numpy"


def _typed(kind: Any, plain: Any) -> Any:
    if _is_pydantic(kind):
        return kind.model_validate(plain)
    if not _is_numpy(kind):
        return plain  # msgspec says what it had expected
    numpy = sys.modules["numpy"]
    if getattr(kind, "__origin__", kind) is numpy.ndarray:
        if not isinstance(plain, list):
            raise TypeError(f"Expected `array`, got `{type(plain).__name__}`")
        return numpy.array(plain)
    return kind(msgspec.convert(plain, type(kind().item())))
