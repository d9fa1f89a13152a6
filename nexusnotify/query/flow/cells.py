"""One aggregation for many queries that differ in their areas.

A *cell* is where the same queries' areas overlap. A reading is aggregated once, in its cell, and
each query's result is merged from its cells when the window closes.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import shapely

from nexusnotify.geo.areas import AreaIndex
from nexusnotify.geo.geometry import extent_of
from nexusnotify.geo.shapes import parts_of, shape_of_parts
from nexusnotify.model import Notification, geometry_of
from nexusnotify.processing.times import MIN_TIME
from nexusnotify.query.aggregates import GROUP, Accumulator
from nexusnotify.query.flow.pieces import Piece
from nexusnotify.query.flow.windowing import Windowing, admit
from nexusnotify.query.groups import in_order
from nexusnotify.query.options import Timing
from nexusnotify.query.plan import Plan
from nexusnotify.query.windows.base import ClosedWindow
from nexusnotify.wire.places import Filter

_COVER_POINTS = 5000
_CIRCLE_MARGIN = 1.001  # a circle's polygon lies inside it


class SharingQuery(NamedTuple):
    place: Filter
    begins_after: Mapping[str, int]  # by source


class Cells(Windowing):
    def __init__(
        self, plan: Plan, timing: Timing, fragment: tuple[int, int] | None, crs: str | None
    ) -> None:
        super().__init__(plan, timing, fragment)
        self._index: AreaIndex[str] = AreaIndex(crs)
        self._members: dict[str, SharingQuery] = {}
        self._bits: dict[str, int] = {}  # a cell is the sum of its members' bits
        self._by_bit: dict[int, str] = {}
        self._fresh: set[str] = set()  # those that have had no piece yet
        self._next_bit = 1

    def set_members(self, members: Mapping[str, SharingQuery]) -> None:
        for name in [name for name in self._members if name not in members]:
            self._index.remove(name)
            del self._members[name], self._by_bit[self._bits.pop(name)]
            self._fresh.discard(name)
        for name, member in members.items():
            if name not in self._members:
                assert member.place.area is not None
                self._index.add(name, member.place.area, member.place.relation)
                self._members[name], self._bits[name] = member, self._next_bit
                self._by_bit[self._next_bit], self._next_bit = name, 2 * self._next_bit
                self._fresh.add(name)

    def _take(self, piece: Piece) -> None:
        on_time = admit(self.aggregation, piece, piece.items)
        readings = self.aggregation.aggregates.readings(on_time)
        self.aggregation.add(
            [
                (*one[:GROUP], (cell, *one[GROUP]), *one[GROUP + 1 :])
                for one, cell in zip(readings, self._cells(piece.lane, on_time), strict=True)
                if cell and self._is_ours(one[GROUP])
            ]
        )

    def _cells(self, source: str, readings: Sequence[Notification]) -> list[int]:
        cells = [0] * len(readings)
        places = [one._location for one in readings]
        for name, rows in self._index.match(places).items() if places else ():
            bit, begins_after = self._bits[name], self._members[name].begins_after.get(source, 0)
            if readings[0].seq <= begins_after:
                rows = [row for row in rows if readings[row].seq > begins_after]
            for row in rows:
                cells[row] |= bit
        return cells

    def _pieces(self, progress: Piece, closed: list[ClosedWindow]) -> list[Piece]:
        own: dict[str, list[ClosedWindow]] = {name: [] for name in self._members}
        closed.sort(key=lambda one: (one.due, in_order(one.group[1:])))
        for (_, group), run in groupby(closed, lambda one: (one.due, one.group[1:])):
            cells = list(run)
            for name, state in self._merged(cells).items():
                own[name].append(cells[0]._replace(group=group, state=state))
        pieces = []
        for name, its_closed in own.items():
            after = MIN_TIME if name in self._fresh else progress.after
            its_progress = msgspec.structs.replace(progress, member=name, after=after)
            pieces += super()._pieces(its_progress, its_closed)
        self._fresh.clear()
        return pieces

    def _merged(self, cells: list[ClosedWindow]) -> dict[str, Accumulator]:
        merge, states = self.aggregation.aggregates.merge, dict[str, Accumulator]()
        for cell in cells:
            for name in self._members_of(cell.group[0]):
                states[name] = merge(states[name], cell.state) if name in states else cell.state[:]
        return states

    def _members_of(self, cell: int) -> Iterator[str]:
        while cell:
            bit = cell & -cell
            cell ^= bit
            if bit in self._by_bit:
                yield self._by_bit[bit]


def cover(places: Sequence[Filter]) -> Any:
    """A simple area that holds all of these, with a hair to spare."""
    crs = places[0].crs
    parts = [
        (kind, (*shape[:2], shape[2] * _CIRCLE_MARGIN) if kind == "Circle" else shape)
        for place in places
        for kind, shape in parts_of(geometry_of(place.area))
    ]
    margin = 1e-7 if crs is None else 1e-3
    whole = shapely.union_all(shape_of_parts(parts, crs))
    while True:
        found = shapely.simplify(whole, margin).buffer(3 * margin, quad_segs=1)
        if shapely.get_num_coordinates(found) <= _COVER_POINTS:
            x, y = extent_of(crs)
            return found.intersection(shapely.box(-x, -y, x, y))
        margin *= 8
