"""Finds the moving objects that may be within reach of each other, without looking at the rest."""

import itertools
import math
from collections.abc import Iterator

Point = tuple[float, ...]


class _Grid:
    """Cells twice as wide as the reach, so that a search looks into two along each axis."""

    def __init__(self, reach_m: float) -> None:
        self._width_m = 2 * reach_m
        self._cells: dict[tuple[int, ...], set[str]] = {}

    def add(self, key: str, point: Point) -> None:
        self._cells.setdefault(self._cell(point), set()).add(key)

    def remove(self, key: str, point: Point) -> None:
        cell = self._cell(point)
        self._cells[cell].remove(key)
        if not self._cells[cell]:
            del self._cells[cell]

    def around(self, point: Point) -> Iterator[str]:
        lows = (math.floor(one / self._width_m - 0.5) for one in point)
        for cell in itertools.product(*((low, low + 1) for low in lows)):
            yield from self._cells.get(cell, ())

    def _cell(self, point: Point) -> tuple[int, ...]:
        return tuple([math.floor(one / self._width_m) for one in point])


class ProximityIndex:
    """For each size of reach, there is a grid of those anchors and a grid of all subjects."""

    def __init__(self) -> None:
        self._subjects: dict[str, Point] = {}
        self._anchors: dict[str, tuple[Point, float]] = {}
        self._subject_grids: dict[int, _Grid] = {}
        self._anchor_grids: dict[int, _Grid] = {}

    def add_subject(self, key: str, point: Point) -> None:
        self._subjects[key] = point
        for grid in self._subject_grids.values():
            grid.add(key, point)

    def add_anchor(self, key: str, point: Point, reach_m: float) -> None:
        reach_m += 0.001  # for rounding
        level = _level(reach_m)
        if level not in self._anchor_grids:
            self._anchor_grids[level] = _Grid(2.0**level)
            grid = self._subject_grids[level] = _Grid(2.0**level)
            for subject in self._subjects.items():
                grid.add(*subject)
        self._anchors[key] = point, reach_m
        self._anchor_grids[level].add(key, point)

    def discard(self, key: str) -> None:
        if point := self._subjects.pop(key, None):
            for grid in self._subject_grids.values():
                grid.remove(key, point)
        if anchor := self._anchors.pop(key, None):
            self._anchor_grids[_level(anchor[1])].remove(key, anchor[0])

    def anchors_near(self, subject: str) -> set[str]:
        point = self._subjects.get(subject)
        if point is None:
            return set()
        return {
            key
            for grid in self._anchor_grids.values()
            for key in grid.around(point)
            if key != subject and math.dist(point, self._anchors[key][0]) <= self._anchors[key][1]
        }

    def subjects_near(self, anchor: str) -> set[str]:
        if anchor not in self._anchors:
            return set()
        point, reach_m = self._anchors[anchor]
        return {
            key
            for key in self._subject_grids[_level(reach_m)].around(point)
            if key != anchor and math.dist(point, self._subjects[key]) <= reach_m
        }


def _level(reach_m: float) -> int:
    return math.frexp(reach_m)[1]
