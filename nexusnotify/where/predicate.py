"""Turns a condition's tree into a function. Nodes run these, so no parser is needed here."""

from collections.abc import Callable
from typing import Any

from nexusnotify.errors import ProtocolError
from nexusnotify.limits import MIB
from nexusnotify.where import tree as where_tree
from nexusnotify.where.text import like, words_of
from nexusnotify.where.tree import COMPARISONS, JOINS, KEYWORDS, KINDS, LIKES, Tree
from nexusnotify.wire import values

Predicate = Callable[[Any, Any, Any], bool]  # of data, key and headers
Reader = Callable[[Any, Any, Any], Any]

_CACHE_BYTES = 128 * MIB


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
        parts = [build(part) for part in tree[1:]]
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
        return _among(read, argument, wanted)
    compare = COMPARISONS[operation]
    if type(argument) is list:
        return _between_fields(read, compare, reader(argument))
    types = _types_like(argument)
    return lambda data, key, headers: (
        type(value := read(data, key, headers)) in types and compare(value, argument)
    )


def reader(path: Tree, missing: object = None) -> Reader:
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


def _types_like(value: object) -> frozenset[type]:
    return frozenset(one for one, kind in KINDS.items() if kind == KINDS[type(value)])


def _on_text(read: Reader, test: Callable[[str], bool], wanted: bool) -> Predicate:
    return lambda data, key, headers: (
        type(value := read(data, key, headers)) is str and test(value) is wanted
    )


def _among(read: Reader, listed: list[Any], wanted: bool) -> Predicate:
    types, members = _types_like(listed[0]), frozenset(listed)
    if wanted:
        return lambda data, key, headers: (
            type(value := read(data, key, headers)) in types and value in members
        )
    return lambda data, key, headers: (
        type(value := read(data, key, headers)) in types
        and value not in members
        and value == value  # NaN is unknown, as it is to every other comparison
    )


def _between_fields(read: Reader, compare: Callable[[Any, Any], bool], other: Reader) -> Predicate:
    def holds(data: Any, key: Any, headers: Any) -> bool:
        left, right = read(data, key, headers), other(data, key, headers)
        return (
            KINDS.get(type(left), False) == KINDS.get(type(right))
            and compare(left, right)
            and left == left
            and right == right
        )

    return holds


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
