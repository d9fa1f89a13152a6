"""An R-tree of numbered boxes, kept in arrays so that it can be searched for many boxes at once.

Shapely's STRtree has to be rebuilt for any change, and holds a geometry for each box. Here a
change touches one path from the root to a leaf, and a box takes about 45 bytes.

Boxes are kept in single precision. Rounding never reverses an order, so no overlap is missed.
"""

from array import array
from typing import Any

import numpy as np

from nexusnotify.wire.places import Box

_FANOUT = 32  # a search has a bit for each in a word
_LEAST = 11  # entries on either side of a split
_QUERIES_AT_ONCE = 512  # so that the nodes they visit fit in the processor's cache
# Boxes are kept with their least x and y negated. A union is then a maximum, and an overlap is
# one comparison. An empty place holds minus infinity, which overlaps nothing.
_SIGNS = np.array([-1.0, -1.0, 1.0, 1.0])


def grow(rows: Any, count: int) -> None:
    """Make room in place, in small steps. The system moves a large array without copying it."""
    if count > len(rows):
        rows.resize((count + count // 16, *rows.shape[1:]), refcheck=False)


class RTree:
    """Numbers should be small and reused, since they index an array."""

    def __init__(self) -> None:
        self._boxes = np.empty((0, 4, _FANOUT), np.float32)
        self._entries = np.empty((0, _FANOUT), np.int32)  # nodes, or in a leaf the numbers
        self._counts = array("B")
        self._parents = array("i")
        self._leaves = array("i")  # by number
        self._unused = array("i")
        self._root = self._new_node()
        self._height = 0

    def add(self, number: int, box: Box) -> None:
        column = np.array([[-box[0]], [-box[1]], [box[2]], [box[3]]])
        node = self._root
        for _ in range(self._height):
            boxes = self._boxes[node, :, : self._counts[node]]
            grown = np.maximum(boxes, column)
            # The least growth of the perimeter, or else the smallest. Points have no area to go by.
            best = np.add.reduce(grown - 0.99 * boxes.astype(float)).argmin()
            boxes[:, best] = grown[:, best]
            node = self._entries.item(node, best)
        self._leaves.extend([0] * (number + 1 - len(self._leaves)))
        self._put(node, 0, number, column[:, 0])

    def remove(self, number: int) -> None:
        node, entry = self._leaves[number], number
        while True:
            at, last = self._place_of(node, entry), self._counts[node] - 1
            self._boxes[node, :, at] = self._boxes[node, :, last]
            self._entries[node, at] = self._entries[node, last]
            self._boxes[node, :, last] = -np.inf
            self._counts[node] = last
            if last or node == self._root:
                break
            self._unused.append(node)
            node, entry = self._parents[node], node
        while node != self._root and self._tighten(node):
            node = self._parents[node]
        while self._height and self._counts[self._root] == 1:
            self._unused.append(self._root)
            self._root, self._height = self._entries.item(self._root, 0), self._height - 1

    def search(self, boxes: Any) -> tuple[Any, Any]:
        """Pairs that touch or all but do: rows of `boxes`, ascending, and numbers. NaN has none."""
        wanted = (boxes[:, [2, 3, 0, 1]] * _SIGNS).astype(np.float32)[:, :, None]
        all_rows, all_found = [], []
        for start in range(0, len(boxes), _QUERIES_AT_ONCE):
            rows = np.arange(start, min(start + _QUERIES_AT_ONCE, len(boxes)))
            found = np.full(len(rows), self._root)
            for _ in range(self._height + 1):
                sides = self._boxes.take(found, axis=0) >= wanted.take(rows, axis=0)
                bits = np.packbits(sides).view(np.uint32)  # a word for each side of a node
                overlaps = bits[0::4] & bits[1::4] & bits[2::4] & bits[3::4]
                hits = np.unpackbits(overlaps.view(np.uint8)).view(bool).nonzero()[0]
                rows, found = rows[hits // _FANOUT], self._entries.take(found, axis=0).take(hits)
            all_rows.append(rows)
            all_found.append(found)
        return np.concatenate(all_rows), np.concatenate(all_found)

    def _put(self, node: int, level: int, entry: int, box: Any) -> None:
        at = self._counts[node]
        self._boxes[node, :, at] = box
        self._entries[node, at] = entry
        self._counts[node] = at + 1
        (self._parents if level else self._leaves)[entry] = node
        if at + 1 == _FANOUT:
            self._split(node, level)

    def _split(self, node: int, level: int) -> None:
        boxes, entries = self._boxes[node].astype(float), self._entries[node].copy()
        sibling = self._new_node()
        for half, places in zip((node, sibling), _halves(boxes), strict=True):
            self._boxes[half] = -np.inf
            self._boxes[half, :, : len(places)] = boxes[:, places]
            self._entries[half, : len(places)] = entries[places]
            self._counts[half] = len(places)
            for entry in entries[places].tolist():
                (self._parents if level else self._leaves)[entry] = half
        if node == self._root:
            self._root, self._height = self._new_node(), self._height + 1
            self._put(self._root, level + 1, node, self._boxes[node].max(axis=1))
        else:
            self._tighten(node)
        self._put(self._parents[node], level + 1, sibling, self._boxes[sibling].max(axis=1))

    def _tighten(self, node: int) -> bool:
        """Fit the box that its parent has for the node. Returns whether that changed it."""
        parent, hull = self._parents[node], self._boxes[node].max(axis=1)
        kept = self._boxes[parent, :, self._place_of(parent, node)]
        has_changed: bool = kept.tolist() != hull.tolist()
        kept[:] = hull
        return has_changed

    def _place_of(self, node: int, entry: int) -> int:
        entries: list[int] = self._entries[node].tolist()
        return entries.index(entry)

    def _new_node(self) -> int:
        if not self._unused:
            self._unused.append(len(self._counts))
            self._counts.append(0)
            self._parents.append(0)
            grow(self._boxes, len(self._counts))
            grow(self._entries, len(self._counts))
        node = self._unused.pop()
        self._boxes[node], self._counts[node] = -np.inf, 0
        return node


def _halves(boxes: Any) -> tuple[Any, Any]:
    """The cut along either axis that leaves the two halves with the least perimeter."""
    orders = np.argsort(boxes[2:] - boxes[:2], axis=1)
    ordered = boxes[:, orders]
    before = np.maximum.accumulate(ordered, axis=2).sum(axis=0)
    after = np.maximum.accumulate(ordered[:, :, ::-1], axis=2).sum(axis=0)[:, ::-1]
    costs = before[:, _LEAST - 1 : -_LEAST] + after[:, _LEAST : 1 - _LEAST]
    axis, cut = divmod(int(costs.argmin()), costs.shape[1])
    return orders[axis, : _LEAST + cut], orders[axis, _LEAST + cut :]
