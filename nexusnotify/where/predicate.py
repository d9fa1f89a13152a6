"""Turns a condition's tree into a function. Nodes run these, so no parser is needed here."""

from bisect import bisect
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

from nexusnotify.errors import ProtocolError
from nexusnotify.limits import MIB
from nexusnotify.where import tree as where_tree
from nexusnotify.where.comparison import Comparison, comparison
from nexusnotify.where.ranges import Field, by_field, cuts_of, position
from nexusnotify.where.text import like, words_of
from nexusnotify.where.tree import AS_NUMBER, COMPARISONS, JOINS, KEYWORDS, KINDS, LIKES, Tree
from nexusnotify.wire import values
from nexusnotify.wire.spelled import as_time, number_in

Predicate = Callable[[Any, Any, Any], bool]  # of data, key and headers
Getter = Callable[[Any, Any, Any], Any]

_CACHE_BYTES = 128 * MIB
_BISECT_FROM = 4  # parts on one field


class _Cache(dict[bytes, Predicate]):
    """Bounded by memory and not by count, since one condition can weigh as much as thousands."""

    size_bytes = 0

    def __missing__(self, encoded: bytes) -> Predicate:
        tree = decode(encoded)
        size_bytes = 100 * len(encoded)  # what a condition of many short tests comes to
        if self.size_bytes + size_bytes > _CACHE_BYTES:
            self.clear()
            self.size_bytes = 0
        self.size_bytes += size_bytes
        made = self[encoded] = build(tree)
        return made


_cache = _Cache()


def predicate(encoded: bytes) -> Predicate:
    """Raises ProtocolError for a malformed condition. The function raises nothing, on any data."""
    return _cache[encoded]


def decode(encoded: bytes) -> Tree:
    try:
        tree: Tree = values.decode(encoded)
        where_tree.check(tree)
    except values.MALFORMED as error:
        raise ProtocolError(f"a condition is refused: {error}") from None
    return tree


def build(tree: Tree) -> Predicate:
    """The tree must have been checked."""
    if tree[0] in JOINS:
        bisected, others = split(tree)
        parts = [_in_ranges(field, part) for field, part in bisected.items()]
        parts += map(build, others)
        if len(parts) == 1:
            return parts[0]
        return _all_of(parts) if tree[0] == "and" else _any_of(parts)
    operation, path, argument = tree
    read, wanted = reader(path), not operation.startswith("not ")
    if argument is None:
        return lambda data, key, headers: (read(data, key, headers) is None) is wanted
    if operation in LIKES:
        return _on_text(read, like(argument, any_case=operation.endswith("ilike")), wanted)
    if operation in KEYWORDS:
        words = words_of(argument)
        return _on_text(read, lambda text: words <= words_of(text), wanted)
    if operation not in COMPARISONS:
        return _among(path, argument, wanted)
    if type(argument) is list:
        return _between_fields(read, comparison(operation), reader(argument))
    compare = COMPARISONS[operation]
    read, types = typed_reader((path, KINDS[type(argument)]))
    return lambda data, key, headers: (
        type(value := read(data, key, headers)) in types and compare(value, argument)
    )


def split(tree: Tree) -> tuple[dict[Field, Tree], list[Tree]]:
    """The parts of an AND or OR that one bisection judges for each field, and the others."""
    if len(tree) <= _BISECT_FROM:
        return {}, tree[1:]
    groups, others = by_field(tree[1:])
    few = [part for group in groups.values() if len(group) < _BISECT_FROM for part in group]
    many = {field: [tree[0], *one] for field, one in groups.items() if len(one) >= _BISECT_FROM}
    return many, few + others


def reader(path: Tree, missing: object = None) -> Getter:
    if path[0] == AS_NUMBER:
        return _number_reader(path[1:])
    root, steps = where_tree.ROOTS.index(path[0]), path[1:]
    if root == 0 and len(steps) == 1 and type(name := steps[0]) is str:
        return lambda data, _key, _: data.get(name, missing) if type(data) is dict else missing

    def read(*roots: Any) -> Any:
        value = roots[root]
        for step in steps:
            if type(value) is dict:
                value = value.get(step, missing)
            elif type(value) is list and type(step) is int and -len(value) <= step < len(value):
                value = value[step]
            else:
                return missing
        return value

    return read


def _number_reader(path: Tree) -> Getter:
    if len(path) == 2 and path[0] == "data":  # without a second call, as in `reader`
        name = path[1]
        if type(name) is str:
            return lambda data, _key, _: (
                (number_in(value) if type(value := data.get(name)) is str else value)
                if type(data) is dict
                else None
            )
    read = reader(path)
    return lambda *roots: number_in(value) if type(value := read(*roots)) is str else value


def typed_reader(field: Field) -> tuple[Getter, frozenset[type]]:
    """Also the types that are of the field's kind. Where a time is expected, text may spell it."""
    read, types = reader(list(field[0])), _types_of(field[1])
    if datetime not in types:
        return read, types
    return lambda data, key, headers: as_time(read(data, key, headers)), types


@cache
def _types_of(kind: str) -> frozenset[type]:
    return frozenset(one for one in KINDS if KINDS[one] == kind)


def _in_ranges(field: Field, tree: Tree) -> Predicate:
    (read, types), cuts = typed_reader(field), cuts_of(tree)
    return lambda data, key, headers: (
        type(value := read(data, key, headers)) in types
        and value == value
        and bisect(cuts, position(value)) % 2 == 1
    )


def _on_text(read: Getter, test: Callable[[str], bool], wanted: bool) -> Predicate:
    return lambda data, key, headers: (
        type(value := read(data, key, headers)) is str and test(value) is wanted
    )


def _among(path: Tree, listed: list[Any], wanted: bool) -> Predicate:
    read, types = typed_reader((tuple(path), KINDS[type(listed[0])]))
    members = frozenset(listed)
    if wanted:
        return lambda data, key, headers: (
            type(value := read(data, key, headers)) in types and value in members
        )
    return lambda data, key, headers: (
        type(value := read(data, key, headers)) in types
        and value not in members
        and value == value  # NaN is unknown, as it is to every other comparison
    )


def _between_fields(read: Getter, compare: Comparison, other: Getter) -> Predicate:
    return lambda data, key, headers: (
        compare(read(data, key, headers), other(data, key, headers)) is True
    )


def _all_of(parts: list[Predicate]) -> Predicate:
    def holds(data: Any, key: Any, headers: Any) -> bool:
        for part in parts:  # noqa: SIM110 (a generator would double the cost)
            if not part(data, key, headers):
                return False
        return True

    return holds


def _any_of(parts: list[Predicate]) -> Predicate:
    def holds(data: Any, key: Any, headers: Any) -> bool:
        for part in parts:  # noqa: SIM110
            if part(data, key, headers):
                return True
        return False

    return holds
