"""One aggregation for many queries that differ in their areas.

A *cell* is where the same queries' areas overlap. A reading is aggregated once, in its cell, and
each query's result is merged from its cells when the window closes.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import shapely

from nexusnotify.geo.areas import AreaIndex
from nexusnotify.geo.geometry import extent_of
from nexusnotify.geo.shapes import parts_of, shape_of_parts
from nexusnotify.model import Notification, geometry_of
from nexusnotify.query.aggregates import GROUP, Accumulator
from nexusnotify.query.flow.outbox import ResultOutbox
from nexusnotify.query.flow.pieces import Piece
from nexusnotify.query.flow.task import Task
from nexusnotify.query.flow.windowing import Windowing
from nexusnotify.query.groups import Group, in_order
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
        self, plan: Plan, timing: Timing, task: Task, outbox: ResultOutbox, crs: str | None
    ) -> None:
        super().__init__(plan, timing, task, outbox)
        self._index: AreaIndex[str] = AreaIndex(crs)
        self._members: dict[str, SharingQuery] = {}
        self._bits: dict[str, int] = {}  # a cell is the sum of its members' bits
        self._by_bit: dict[int, str] = {}
        self._closed: dict[int, dict[Group, dict[int, Accumulator]]] = {}  # by end, and by cell
        self._next_bit = 1

    def set_members(self, members: Mapping[str, SharingQuery]) -> None:
        for name in [name for name in self._members if name not in members]:
            self._index.remove(name)
            del self._members[name], self._by_bit[self._bits.pop(name)]
        for name, member in members.items():
            if name not in self._members:
                assert member.place.area is not None
                self._index.add(name, member.place.area, member.place.relation)
                self._members[name], self._bits[name] = member, self._next_bit
                self._by_bit[self._next_bit], self._next_bit = name, 2 * self._next_bit

    def _take(self, piece: Piece) -> None:
        counted = self._admit(piece, piece.items)
        readings = self.aggregation.aggregates.readings(counted)
        self.aggregation.windows.add(
            [
                (*one[:GROUP], (cell, *one[GROUP]), *one[GROUP + 1 :])
                for one, cell in zip(readings, self._cells(piece.lane, counted), strict=True)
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

    def _give(self, closed: list[ClosedWindow], member: str = "") -> None:
        """Only the cells that have changed close again, so the others' states are kept."""
        changed: dict[tuple[int, Group], tuple[ClosedWindow, int]] = {}
        for one in closed:
            cell, group = one.group[0], one.group[1:]
            self._closed.setdefault(one.end, {}).setdefault(group, {})[cell] = one.state
            changed[one.end, group] = one, cell | changed.get((one.end, group), (one, 0))[1]
        for end, group in sorted(changed, key=lambda name: (name[0], in_order(name[1]))):
            like, members = changed[end, group]
            for name, state in self._merged(self._closed[end][group], members).items():
                super()._give(
                    [msgspec.structs.replace(like, group=group, state=state, version=state[0])],
                    name,
                )

    def _check_size(self) -> None:
        windows = self.aggregation.windows
        before = windows.horizon
        super()._check_size()
        if windows.horizon > before:
            self._closed = {end: its for end, its in self._closed.items() if end > windows.horizon}

    def _merged(self, cells: dict[int, Accumulator], members: int) -> dict[str, Accumulator]:
        merge, states = self.aggregation.aggregates.merge, dict[str, Accumulator]()
        for cell, state in sorted(cells.items()):
            for name in self._members_of(cell & members):
                states[name] = merge(states[name], state) if name in states else state[:]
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
