"""The values of one field that meet a condition, as sorted ranges.

A cut lies between values, so open and closed ends need no cases. A set of values is a sorted list
of cuts, which start and end its ranges by turns.
"""

from collections.abc import Iterable
from typing import Any

from nexusnotify.where.tree import JOINS, KINDS, ORDERS, Tree

Field = tuple[tuple[Any, ...], str]  # a path, and the kind of value that is expected there
Cut = tuple[Any, ...]

LOWEST: Cut = (0,)
HIGHEST: Cut = (2,)
_BEFORE, _AT, _AFTER = range(3)
_LEVELS = 3  # enough for an OR of BETWEENs inside an AND; with no limit, deep trees are quadratic


def position(value: Any) -> Cut:
    """Where a value lies among the cuts of its kind. It must not be NaN."""
    return (1, value, _AT)


def field_of(tree: Tree, levels: int = _LEVELS) -> Field | None:
    """The field, if the tree does nothing but compare one with constants of one kind."""
    if tree[0] in JOINS:
        fields = {field_of(part, levels - 1) for part in tree[1:]} if levels else set()
        return fields.pop() if len(fields) == 1 else None
    operation, path, argument = tree
    if operation in ("in", "not in"):
        return tuple(path), KINDS[type(argument[0])]
    if operation in ORDERS and type(argument) is not list:
        return tuple(path), KINDS[type(argument)]
    return None


def by_field(parts: Iterable[Tree]) -> tuple[dict[Field, list[Tree]], list[Tree]]:
    """The parts that have a `field_of`, and the others."""
    groups: dict[Field, list[Tree]] = {}
    others = []
    for part in parts:
        if field := field_of(part):
            groups.setdefault(field, []).append(part)
        else:
            others.append(part)
    return groups, others


def cuts_of(tree: Tree) -> list[Cut]:
    """Exactly the values that meet a tree which has a `field_of`."""
    if tree[0] in JOINS:
        parts = [cuts_of(part) for part in tree[1:]]
        return _covered(parts, len(parts) if tree[0] == "and" else 1)
    operation, _, argument = tree
    if operation not in ORDERS:
        values = sorted({value for value in argument if value == value})
        cuts = [(1, value, side) for value in values for side in (_BEFORE, _AFTER)]
        return [*cuts] if operation == "in" else [LOWEST, *cuts, HIGHEST]
    if argument != argument:
        return []
    cut = (1, argument, _BEFORE if operation in ("<", ">=") else _AFTER)
    return [LOWEST, cut] if operation in ("<", "<=") else [cut, HIGHEST]


def _covered(sets: list[list[Cut]], least: int) -> list[Cut]:
    """The values that are in at least so many of the sets."""
    steps: dict[Cut, int] = {}
    for cuts in sets:
        for at, cut in enumerate(cuts):
            steps[cut] = steps.get(cut, 0) + (-1 if at % 2 else 1)
    found: list[Cut] = []
    depth = 0
    for cut in sorted(steps):
        depth += steps[cut]
        if (depth >= least) != len(found) % 2:
            found.append(cut)
    return found
