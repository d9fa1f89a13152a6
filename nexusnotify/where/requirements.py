"""What a condition requires of a row, in terms that an index can look up."""

from collections.abc import Collection
from typing import Any, NamedTuple

from nexusnotify.where.ranges import HIGHEST, LOWEST, Cut, Field, by_field, cuts_of
from nexusnotify.where.tree import JOINS, Tree

# A larger requirement is not indexed, so that adding a condition is always a short step.
MAX_VALUES = 1024
MAX_RANGES = 128


class Requirement(NamedTuple):
    """A row meets it by having any one of the values, or by lying in any one of the ranges."""

    values: tuple[tuple[Field, Any], ...] = ()
    ranges: tuple[tuple[Field, Cut, Cut], ...] = ()


def requirements(tree: Tree) -> list[Requirement]:
    """A row that meets the tree meets all of these. Those likely to keep most out come first."""
    join, parts = (tree[0], tree[1:]) if tree[0] in JOINS else ("and", [tree])
    groups, others = by_field(parts)
    each = [_of_field(field, [join, *group]) for field, group in groups.items()]
    each += [requirements(part) for part in others if part[0] in JOINS]
    if join == "and":
        return sorted((one for found in each for one in found), key=_breadth)
    if len(each) < len(groups) + len(others) or not all(each):
        return []
    values = dict.fromkeys(value for found in each for value in found[0].values)
    ranges = dict.fromkeys(span for found in each for span in found[0].ranges)
    return _if_small(Requirement(tuple(values), tuple(ranges)))


def remainder(tree: Tree, met: Collection[Requirement]) -> Tree:
    """What is left to judge of a row that meets these requirements of the tree."""
    if tree[0] == "or":
        return tree
    groups, left = by_field(tree[1:] if tree[0] == "and" else [tree])
    for field, group in groups.items():
        if not any(one in met for one in _of_field(field, ["and", *group])):
            left += group
    return ["and", *left]


def _of_field(field: Field, tree: Tree) -> list[Requirement]:
    if any(part[0] in ("in", "not in") and len(part[2]) > MAX_VALUES for part in tree[1:]):
        return []  # known without sorting the list
    cuts = cuts_of(tree)
    values, ranges = [], []
    for low, high in zip(cuts[::2], cuts[1::2], strict=True):
        if low[:2] == high[:2]:
            values.append((field, low[1]))
        else:
            ranges.append((field, low, high))
    return _if_small(Requirement(tuple(values), tuple(ranges)))


def _if_small(requirement: Requirement) -> list[Requirement]:
    is_small = len(requirement.values) <= MAX_VALUES and len(requirement.ranges) <= MAX_RANGES
    return [requirement] if is_small else []


def _breadth(requirement: Requirement) -> tuple[int, int, int]:
    open_ends = sum((low == LOWEST) + (high == HIGHEST) for _, low, high in requirement.ranges)
    return open_ends, len(requirement.ranges), len(requirement.values)
