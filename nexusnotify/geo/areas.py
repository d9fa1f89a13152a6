"""Which locations stand in a relation to which areas. A faulty location is in none."""

from array import array
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from nexusnotify.geo.figures import (
    WIDTH,
    Figure,
    Figures,
    X,
    cached_figure_of,
    figure_of,
    figures_of,
)
from nexusnotify.geo.relations import judge
from nexusnotify.geo.rtree import RTree, grow
from nexusnotify.wire.places import RELATIONS, Location

T = TypeVar("T", bound=Hashable)

_FEW_AREAS = 2
_FEW_PLACES = 32
_SHARDS = 31  # a dict of a million items takes 50 ms to grow


def related(
    places: Sequence[Location], area: Location, relation: str, crs: str | None
) -> list[int]:
    """The indexes, ascending, of the places of which "place RELATION area" is true."""
    return _related(places, cached_figure_of(area, crs), relation, crs)


def _related(places: Sequence[Location], area: Figure, relation: str, crs: str | None) -> list[int]:
    left, low, right, high = area.numbers[:X]
    if len(places) <= _FEW_PLACES and relation != "disjoint":  # spare them numpy's fixed cost
        near = (type(p) is bytes or (left <= p[0] <= right and low <= p[1] <= high) for p in places)
        if not any(near):
            return []
    figures = figures_of(places, crs)
    lefts, lows, rights, highs = figures.numbers.T[:X]
    rows = ((lefts <= right) & (lows <= high) & (left <= rights) & (low <= highs)).nonzero()[0]
    areas = Figures(np.array([area.numbers]), np.array([area.form], object))
    rows = rows[judge(_judged(relation), figures, rows, areas, np.zeros_like(rows), crs)]
    found: list[int] = rows.tolist()
    return _all_but(_sound(figures), found) if relation == "disjoint" else found


class AreaIndex(Generic[T]):
    """The areas of one frame."""

    __slots__ = ("_crs", "_few", "_many")

    def __init__(self, crs: str | None) -> None:
        self._crs = crs
        self._few: dict[T, tuple[Figure, str]] = {}
        self._many: _Table[T] | None = None

    def __len__(self) -> int:
        return len(self._few) if self._many is None else len(self._many)

    def add(self, item: T, area: Location, relation: str) -> None:
        """The item must not be there already."""
        self._few[item] = figure_of(area, self._crs), relation
        if self._many is None and len(self._few) > _FEW_AREAS:
            self._many = _Table(self._crs)
        while self._many is not None and self._few:
            item, (figure, relation) = self._few.popitem()
            self._many.add(item, figure, relation)

    def remove(self, item: T) -> None:
        if self._many is None:
            del self._few[item]
        else:
            self._many.remove(item)

    def match(self, places: Sequence[Location]) -> dict[T, list[int]]:
        """For each item that some place is related to, the indexes of those, ascending."""
        if self._many is not None:
            return self._many.match(places) if places else {}
        return {
            item: rows
            for item, (figure, relation) in self._few.items()
            if (rows := _related(places, figure, relation, self._crs))
        }


class _Table(Generic[T]):
    """Each area is a slot in a few arrays, which gives the garbage collector nothing to track."""

    def __init__(self, crs: str | None) -> None:
        self._crs = crs
        self._tree = RTree()
        self._areas = Figures(np.empty((0, WIDTH)), np.empty(0, object))
        self._relations = np.empty(0, np.uint8)
        self._items: list[Any] = []
        self._slots: list[dict[T, int]] = [{} for _ in range(_SHARDS)]
        self._unused = array("i")
        self._disjoint: dict[int, None] = {}

    def __len__(self) -> int:
        return len(self._items) - len(self._unused)

    def add(self, item: T, figure: Figure, relation: str) -> None:
        if not self._unused:
            self._unused.append(len(self._items))
            self._items.append(None)
            for column in (*self._areas, self._relations):
                grow(column, len(self._items))
        slot = self._slots[hash(item) % _SHARDS][item] = self._unused.pop()
        self._items[slot] = item
        self._areas.numbers[slot], self._areas.forms[slot] = figure
        self._relations[slot] = RELATIONS.index(_judged(relation))
        if relation == "disjoint":
            self._disjoint[slot] = None
        left, low, right, high = figure.numbers[:X]
        self._tree.add(slot, (left, low, right, high))

    def remove(self, item: T) -> None:
        slot = self._slots[hash(item) % _SHARDS].pop(item)
        self._tree.remove(slot)
        self._items[slot] = self._areas.forms[slot] = None
        self._disjoint.pop(slot, None)
        self._unused.append(slot)

    def match(self, places: Sequence[Location]) -> dict[T, list[int]]:
        figures = figures_of(places, self._crs)
        rows, slots = self._tree.search(figures.numbers[:, :X])
        order = slots.argsort(kind="stable")  # each area's rows together, and still ascending
        rows, slots = rows[order], slots[order]
        codes = self._relations[slots]
        items, found = self._items, dict[T, list[int]]()
        for code in set(codes.tobytes()):
            its_rows, its_slots = rows[codes == code], slots[codes == code]
            holds = judge(RELATIONS[code], figures, its_rows, self._areas, its_slots, self._crs)
            found.update(self._by_item(its_rows[holds].tolist(), its_slots[holds]))
        if self._disjoint:
            sound = _sound(figures)
            for slot in self._disjoint:
                if apart := _all_but(sound, found.pop(items[slot], [])):
                    found[items[slot]] = apart
        return found

    def _by_item(self, rows: list[int], slots: Any) -> Iterator[tuple[T, list[int]]]:
        """The slots must be sorted."""
        is_first = np.ones(len(slots), bool)
        is_first[1:] = slots[1:] != slots[:-1]
        starts = is_first.nonzero()[0].tolist()
        runs = map(rows.__getitem__, map(slice, starts, [*starts[1:], None]))
        return zip(map(self._items.__getitem__, slots[is_first].tolist()), runs, strict=True)


def _judged(relation: str) -> str:
    return "intersects" if relation == "disjoint" else relation


def _sound(places: Figures) -> list[int]:
    rows: list[int] = np.isfinite(places.numbers[:, 0]).nonzero()[0].tolist()
    return rows


def _all_but(rows: list[int], unwanted: list[int]) -> list[int]:
    return sorted({*rows}.difference(unwanted)) if unwanted else rows.copy()
