"""The values of GROUP BY, in a form that can be hashed, sorted and stored."""

import zlib
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from nexusnotify.model import Notification
from nexusnotify.query.codec import check_publishable, pack, unpack
from nexusnotify.query.expressions import OnMistyped, of_notification
from nexusnotify.query.plan import KEY, Expression

Group = tuple[Any, ...]

_RANKS = {type(None): 0, int: 1, float: 1, str: 2, bytes: 3, datetime: 4, tuple: 5}


class Grouper:
    def __init__(self, keys: Sequence[Expression], on_mistyped: OnMistyped) -> None:
        self._readers = [(of_notification(key, on_mistyped), key == KEY) for key in keys]

    def groups(self, readings: Sequence[Notification]) -> Iterable[Group]:
        if not self._readers:
            return [()] * len(readings)
        columns = (
            map(read, readings) if is_text else map(_member, map(read, readings))
            for read, is_text in self._readers
        )
        return zip(*columns, strict=True)


def values_of(group: Group) -> list[Any]:
    return [unpack(one[0]) if type(one) is tuple else one for one in group]


def restored(stored: Sequence[Any]) -> Group:
    """msgpack has turned the tuples into lists."""
    group = tuple(tuple(one) if type(one) is list else one for one in stored)
    check_publishable(values_of(group))
    return group


def in_order(group: Group) -> tuple[Any, ...]:
    """A key for sorting, by which rows come in one order however their readings arrived."""
    key: tuple[Any, ...] = ()
    for one in group:
        key += _RANKS[type(one)], one
    return key


def share_of(group: Group, count: int) -> int:
    """Equal groups, such as those of 1 and 1.0, have one share, in every process."""
    text = "\0".join(str(hash(one) if type(one) in (int, float) else one) for one in group)
    return zlib.crc32(text.encode()) % count


def _member(value: Any) -> Any:
    """Booleans are wrapped as lists and dicts are, or TRUE would fall in with 1."""
    if type(value) in _RANKS:
        return value if value == value else None
    return (pack(_canonical(value)),)


def _canonical(value: Any) -> Any:
    if type(value) is dict:
        return {name: _canonical(value[name]) for name in sorted(value, key=repr)}
    return [_canonical(one) for one in value] if type(value) is list else value
