"""A condition's tests of numbers, widened to take the same numbers in text.

A query with a window subscribes by the wider condition, to mark the rows that lack such text.
"""

from functools import lru_cache

from nexusnotify.errors import InvalidCondition
from nexusnotify.where.predicate import decode
from nexusnotify.where.ranges import field_of
from nexusnotify.where.tree import AS_NUMBER, JOINS, KINDS, Tree, encode, tests_of


def numeric_paths(tree: Tree) -> list[Tree]:
    """The fields that are compared with a number."""
    paths = {tuple(test[1]): test[1] for test in tests_of(tree) if is_numeric(test)}
    return list(paths.values())


@lru_cache(maxsize=32)
def widened(encoded: bytes) -> bytes:
    try:
        return encode(_widened(decode(encoded)))
    except InvalidCondition:  # it is within a few bytes a test of the limit
        return encoded


def _widened(tree: Tree) -> Tree:
    if tree[0] in JOINS:
        return [tree[0], *map(_widened, tree[1:])]
    return [tree[0], [AS_NUMBER, *tree[1]], tree[2]] if is_numeric(tree) else tree


def is_numeric(test: Tree) -> bool:
    field = field_of(test)
    return field is not None and field[1] == KINDS[int]
