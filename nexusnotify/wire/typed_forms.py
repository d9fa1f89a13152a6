"""From the plain form of data back to the type that a subscription has asked for."""

import sys
import typing
from collections.abc import Callable, Iterator
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any

import msgspec

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted
from nexusnotify.wire.plain_forms import is_pydantic, plain_form

_OLDEST_PYDANTIC = (2, 11)  # the first that reads fields by name on request
_NOT_FROM_TEXT = bytes, bytearray, memoryview  # or msgspec would take any word for base64

Step = str | int


def reader_of(kind: Any) -> Callable[[Any], Any]:
    """A function that makes a `kind` of a plain form, and raises if that does not fit."""
    try:
        parts = [] if is_pydantic(kind) else list(_parts(msgspec.inspect.type_info(kind), set()))
        # msgspec would take pydantic's dataclasses for ordinary ones, and skip their rules.
        if not parts or any(map(_is_pydantic_dataclass, parts)):
            return _pydantic_reader(kind)
    except (TypeError, NameError) as error:
        raise InvalidArgument(f"type is {quoted(kind)}, which cannot be read: {error}") from None
    is_custom = isinstance(parts[0], msgspec.inspect.CustomType)
    if is_custom and kind is not object and not _is_numpy(kind):
        raise InvalidArgument(
            f"type is {quoted(kind)}; give a dataclass, a msgspec or pydantic model, "
            "or a type such as list[float]"
        )
    nested = {one.cls for one in parts if isinstance(one, msgspec.inspect.CustomType)}
    readers = {one: _pydantic_reader(one) for one in nested if is_pydantic(one)}
    hook = partial(_custom, readers)
    return partial(msgspec.convert, type=kind, dec_hook=hook, builtin_types=_NOT_FROM_TEXT)


def field_in(kind: Any, steps: list[Step]) -> tuple[list[Step], Any]:
    """The steps to a field in the plain form, and the field's type if that is known."""
    path = []
    for step in steps:
        kind = _bare(kind)
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            fields = msgspec.structs.fields(kind)
            named = {one.name: one for one in fields} | {one.encode_name: one for one in fields}
            field = named.get(str(step))
            step, kind = (field.encode_name, field.type) if field else (step, None)
        elif is_pydantic(kind):
            kind = getattr(kind.__pydantic_fields__.get(step), "annotation", None)
        elif inner := [one for one in typing.get_args(kind) if one is not Ellipsis]:
            kind = inner[-1]
        else:
            kind = typing.get_type_hints(kind).get(str(step)) if isinstance(kind, type) else None
        path.append(step)
    return path, _bare(kind)


def _bare(kind: Any) -> Any:
    """Without `Annotated` and `| None`."""
    while typing.get_origin(kind) in (Annotated, typing.Union, UnionType):
        kind = next(one for one in typing.get_args(kind) if one is not NoneType)
    return kind


def _parts(info: Any, seen: set[int]) -> Iterator[Any]:
    """All that msgspec's description of a type holds, itself first."""
    if isinstance(info, tuple):
        for one in info:
            yield from _parts(one, seen)
    elif isinstance(info, msgspec.inspect.Type | msgspec.inspect.Field) and id(info) not in seen:
        seen.add(id(info))
        yield info
        yield from _parts(msgspec.structs.astuple(info), seen)


def _is_pydantic_dataclass(info: Any) -> bool:
    return isinstance(info, msgspec.inspect.DataclassType) and is_pydantic(info.cls)


def _pydantic_reader(kind: Any) -> Callable[[Any], Any]:
    pydantic = sys.modules["pydantic"]
    if tuple(map(int, pydantic.VERSION.split(".")[:2])) < _OLDEST_PYDANTIC:
        raise TypeError(f"pydantic is {pydantic.VERSION} (upgrade it to 2.11 or later)")
    validate = pydantic.TypeAdapter(kind).validator.validate_python

    def read(plain: Any) -> Any:
        try:
            return validate(plain, by_alias=True, by_name=True)
        except pydantic.ValidationError as error:
            causes = "; ".join(map(_cause, error.errors()))
        # A strict model refuses the plain form of its own dates and enums.
        try:
            made = validate(plain, strict=False, by_alias=True, by_name=True)
        except pydantic.ValidationError:
            raise ValueError(causes) from None
        if not _agree(plain, plain_form(made)):
            raise ValueError(causes)
        return made

    return read


def _cause(error: dict[str, Any]) -> str:
    field = ".".join(map(str, error["loc"]))
    return f"{field}: {error['msg']}" if field else str(error["msg"])


def _agree(sent: Any, made: Any) -> bool:
    """Whether nothing that both have was converted."""
    if isinstance(sent, dict) and isinstance(made, dict):
        return all(_agree(sent[name], made[name]) for name in sent.keys() & made.keys())
    if isinstance(sent, list) and isinstance(made, list | tuple):
        is_shuffled = sorted(map(repr, sent)) == sorted(map(repr, made))
        return len(sent) == len(made) and (is_shuffled or all(map(_agree, sent, made)))  # a set
    return bool(sent == made) and isinstance(sent, bool) == isinstance(made, bool)


def _is_numpy(kind: Any) -> bool:
    return getattr(kind, "__module__", None) == "numpy"


def _custom(readers: dict[Any, Callable[[Any], Any]], kind: Any, plain: Any) -> Any:
    if kind in readers:
        return readers[kind](plain)
    if not _is_numpy(kind):
        return plain  # msgspec says what it had expected
    numpy = sys.modules["numpy"]
    if getattr(kind, "__origin__", kind) is numpy.ndarray:
        return _array(kind, plain)
    return kind(msgspec.convert(plain, type(kind().item())))


def _array(kind: Any, plain: Any) -> Any:
    numpy = sys.modules["numpy"]
    if not isinstance(plain, list):
        raise TypeError(f"Expected `array`, got `{type(plain).__name__}`")
    named = [item for one in typing.get_args(kind)[-1:] for item in typing.get_args(one)]
    dtype = named[0] if named and named[0] in numpy.sctypeDict.values() else None
    guessed = numpy.array(plain)
    made = guessed if dtype is None else numpy.array(plain, dtype)
    are_floats = made.dtype.kind == "f" and guessed.dtype.kind in "iuf"
    if (are_floats and (dtype or numpy.isnan(made).any())) or made.tolist() == plain:
        return made
    raise ValueError(f"an array of {made.dtype} would change its items")
