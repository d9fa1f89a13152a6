"""Refuses data that is far too large before it is encoded, which no encoder can be told to do.

A small value that repeats its parts would otherwise be spelled out into gigabytes first.
"""

import dataclasses
import functools
import gc
from collections.abc import Callable, Iterable
from itertools import chain, repeat
from operator import length_hint
from typing import Any

from nexusnotify.limits import MAX_DATA_BYTES, MAX_DATA_DEPTH, size_text
from nexusnotify.wire.plain_forms import is_pydantic, too_large

# So few parts cannot come to much more than the memory that they take already.
FEW_PARTS = 64
_FEW_LEVELS = 3
_UNSIZED = frozenset({int, float, bool, type(None)})
_FLAT = _UNSIZED | {str, bytes}
_BUILT_IN = _FLAT | {dict, list, tuple}


def check_size(data: Any) -> None:
    """It goes a level at a time, and counts a byte for each item and each character."""
    level, size_bytes = [*_parts_of(data.__class__)(data)], 0
    parts = level
    for _ in range(_FEW_LEVELS):
        if len(parts) <= FEW_PARTS and not (parts := gc.get_referents(*parts)):
            return
    for _ in range(MAX_DATA_DEPTH):
        kinds = set(map(type, level))
        if len(level) > FEW_PARTS and not kinds <= _UNSIZED:
            size_bytes += sum(map(length_hint, level, repeat(1)))
            if dict in kinds and size_bytes <= MAX_DATA_BYTES:
                keys = chain.from_iterable([one for one in level if type(one) is dict])
                size_bytes += sum(map(length_hint, keys))
            if size_bytes > MAX_DATA_BYTES:
                raise too_large(f"at least {size_text(size_bytes)}")
        if kinds <= _FLAT:
            return
        if kinds <= _BUILT_IN:
            level = gc.get_referents(*level)
        else:
            level = [part for one in level for part in _parts_of(one.__class__)(one)]


@functools.lru_cache(1024)
def _parts_of(kind: Any) -> Callable[[Any], Iterable[Any]]:
    if issubclass(kind, dict):
        return dict.values
    if issubclass(kind, list | tuple | set | frozenset):
        return iter
    if is_pydantic(kind):
        names = [name for name, one in kind.__pydantic_fields__.items() if not one.exclude]
    elif dataclasses.is_dataclass(kind):
        names = [one.name for one in dataclasses.fields(kind)]
    else:
        names = getattr(kind, "__struct_fields__", [])
    return lambda one: [getattr(one, name, None) for name in names]
