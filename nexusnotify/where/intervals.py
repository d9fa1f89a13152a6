"""An interval tree: which of many ranges hold which values. A change touches one path."""

import random
from bisect import bisect_left
from collections.abc import Hashable
from typing import Generic, TypeVar

from nexusnotify.where.ranges import Cut

T = TypeVar("T", bound=Hashable)

_priority = random.Random(0).random  # it shapes the tree, and changes no answer or its order


class _Node(Generic[T]):
    __slots__ = ("high", "highest", "items", "left", "low", "priority", "right")

    def __init__(self, low: Cut, high: Cut, item: T) -> None:
        self.low, self.high = low, high
        self.highest = high  # of this node and all below it
        self.items = {item: None}
        self.priority = _priority()
        self.left: _Node[T] | None = None
        self.right: _Node[T] | None = None

    def refit(self) -> "_Node[T]":
        self.highest = self.high
        for child in (self.left, self.right):
            if child and child.highest > self.highest:
                self.highest = child.highest
        return self


class IntervalTree(Generic[T]):
    """A treap in the order of the ranges' starts."""

    __slots__ = ("_root",)

    def __init__(self) -> None:
        self._root: _Node[T] | None = None

    def __bool__(self) -> bool:
        return self._root is not None

    def add(self, low: Cut, high: Cut, item: T) -> None:
        self._root = _with(self._root, low, high, item)

    def remove(self, low: Cut, high: Cut, item: T) -> None:
        self._root = _without(self._root, low, high, item)

    def holding(self, positions: list[Cut]) -> list[tuple[T, slice]]:
        """For each range that holds some of the sorted positions, its items and which those are."""
        found: list[tuple[T, slice]] = []
        if positions:
            _collect(self._root, positions, 0, found)
        return found


def _collect(
    node: _Node[T] | None, positions: list[Cut], start: int, found: list[tuple[T, slice]]
) -> None:
    """The positions before `start` lie below every range here."""
    while node is not None and positions[start] < node.highest:
        if positions[-1] < node.low:
            node = node.left
            continue
        if (left := node.left) is not None and positions[start] < left.highest:
            _collect(left, positions, start, found)
        if positions[start] < node.low:
            start = bisect_left(positions, node.low, start)
        if positions[start] < node.high:
            held = slice(start, bisect_left(positions, node.high, start))
            for item in node.items:
                found.append((item, held))
        node = node.right


def _with(node: _Node[T] | None, low: Cut, high: Cut, item: T) -> _Node[T]:
    if node is None:
        return _Node(low, high, item)
    if low == node.low and high == node.high:
        node.items[item] = None
        return node
    if (low, high) < (node.low, node.high):
        child = node.left = _with(node.left, low, high, item)
        if child.priority > node.priority:
            node.left, child.right = child.right, node
    else:
        child = node.right = _with(node.right, low, high, item)
        if child.priority > node.priority:
            node.right, child.left = child.left, node
    node.refit()
    return child.refit() if child.priority > node.priority else node


def _without(node: _Node[T] | None, low: Cut, high: Cut, item: T) -> _Node[T] | None:
    assert node is not None
    if low == node.low and high == node.high:
        del node.items[item]
        return node if node.items else _joined(node.left, node.right)
    if (low, high) < (node.low, node.high):
        node.left = _without(node.left, low, high, item)
    else:
        node.right = _without(node.right, low, high, item)
    return node.refit()


def _joined(left: _Node[T] | None, right: _Node[T] | None) -> _Node[T] | None:
    if left is None or right is None:
        return left or right
    if left.priority > right.priority:
        left.right = _joined(left.right, right)
        return left.refit()
    right.left = _joined(left, right.left)
    return right.refit()
