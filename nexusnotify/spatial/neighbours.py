"""Finds the moving objects that may be within reach of each other, without looking at the rest."""

import itertools
import math

Point = tuple[float, float, float]

# A cell's number is the sum of its place along each axis times these. Cells far apart may share
# one, which only adds candidates.
_ROW, _LAYER = 1021, 1021 * 1019
_BLOCK = [x + y + z for x, y, z in itertools.product((0, 1), (0, _ROW), (0, _LAYER))]


class _Grid:
    """Cells twice as wide as the reach, so that a search looks into two along each axis."""

    def __init__(self, reach_m: float) -> None:
        self._width_m = 2 * reach_m
        self._cells: dict[int, set[str]] = {}
        self._cell_of: dict[str, int] = {}

    def put(self, key: str, point: Point) -> None:
        cell = self._cell(point, 0.0)
        if self._cell_of.get(key) != cell:
            self.discard(key)
            self._cell_of[key] = cell
            self._cells.setdefault(cell, set()).add(key)

    def discard(self, key: str) -> None:
        if (cell := self._cell_of.pop(key, None)) is not None:
            self._cells[cell].remove(key)
            if not self._cells[cell]:
                del self._cells[cell]

    def around(self, point: Point) -> list[str]:
        cells, low = self._cells, self._cell(point, 0.5)
        return [key for step in _BLOCK if low + step in cells for key in cells[low + step]]

    def _cell(self, point: Point, back: float) -> int:
        (x, y, z), width_m = point, self._width_m
        return (
            math.floor(x / width_m - back)
            + math.floor(y / width_m - back) * _ROW
            + math.floor(z / width_m - back) * _LAYER
        )


class ProximityIndex:
    """For each size of reach, there is a grid of those anchors and a grid of all subjects.

    Adding a key again moves it.
    """

    def __init__(self) -> None:
        self._subjects: dict[str, Point] = {}
        self._anchors: dict[str, tuple[Point, float, int]] = {}
        self._subject_grids: dict[int, _Grid] = {}
        self._anchor_grids: dict[int, _Grid] = {}

    def add_subject(self, key: str, point: Point) -> None:
        self._subjects[key] = point
        for grid in self._subject_grids.values():
            grid.put(key, point)

    def add_anchor(self, key: str, point: Point, reach_m: float) -> None:
        reach_m += 0.001  # for rounding
        level = math.frexp(reach_m)[1]
        if level not in self._anchor_grids:
            self._anchor_grids[level] = _Grid(2.0**level)
            grid = self._subject_grids[level] = _Grid(2.0**level)
            for subject in self._subjects.items():
                grid.put(*subject)
        if (before := self._anchors.get(key)) and before[2] != level:
            self.discard_anchor(key)
        self._anchors[key] = point, reach_m, level
        self._anchor_grids[level].put(key, point)

    def discard(self, key: str) -> None:
        if self._subjects.pop(key, None):
            for grid in self._subject_grids.values():
                grid.discard(key)
        self.discard_anchor(key)

    def discard_anchor(self, key: str) -> None:
        if anchor := self._anchors.pop(key, None):
            self._anchor_grids[anchor[2]].discard(key)

    def anchors_near(self, subject: str) -> set[str]:
        point, anchors = self._subjects.get(subject), self._anchors
        if point is None:
            return set()
        return {
            key
            for grid in self._anchor_grids.values()
            for key in grid.around(point)
            if key != subject and math.dist(point, anchors[key][0]) <= anchors[key][1]
        }

    def subjects_near(self, anchor: str) -> set[str]:
        if anchor not in self._anchors:
            return set()
        (point, reach_m, level), subjects = self._anchors[anchor], self._subjects
        return {
            key
            for key in self._subject_grids[level].around(point)
            if key != anchor and math.dist(point, subjects[key]) <= reach_m
        }
