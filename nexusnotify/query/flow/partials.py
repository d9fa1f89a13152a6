"""Aggregates each source's readings by pane, near that source, and reports the running totals."""

from dataclasses import dataclass, field
from typing import Any

from nexusnotify.processing.times import MIN_TIME
from nexusnotify.processing.watermarks import Lane
from nexusnotify.query.aggregates import GROUP, SEQ, TIME, Accumulator
from nexusnotify.query.aggregation import Aggregation
from nexusnotify.query.flow.inputs import UNSEEN, Input
from nexusnotify.query.flow.pieces import Piece
from nexusnotify.query.flow.windowing import admit
from nexusnotify.query.groups import Group
from nexusnotify.query.options import Timing
from nexusnotify.query.plan import Plan
from nexusnotify.query.windows.panes import Panes

_RECENT_HOLES = 8
_STUCK_IDLES = 6  # well before a source whose time stands still is given up


@dataclass(slots=True)
class _Totals:
    lane: Lane
    position: int
    sent: int
    told_s: float
    floor: int = MIN_TIME
    states: dict[tuple[int, Group], Accumulator] = field(default_factory=dict)
    # Since the last report: how many readings each has had, and the number of the last.
    changed: dict[tuple[int, Group], tuple[int, int]] = field(default_factory=dict)


class Partials:
    """It reports when a window closes for a source, and before a silent one counts as idle."""

    def __init__(self, plan: Plan, timing: Timing) -> None:
        self.aggregation = Aggregation(plan, timing)
        assert isinstance(self.aggregation.windows, Panes)
        self._panes = self.aggregation.windows
        self._idle_s = timing.idle_s
        self._sources: dict[str, _Totals] = {}
        self._unreported: dict[str, None] = {}
        self._size = 0

    def run(self, pieces: list[Piece], source: Input) -> list[Piece]:
        marks = self.aggregation.marks
        marks.now_s = source.now_s
        reports = [report for piece in pieces if (report := self._take(piece))]
        for name in list(self._unreported) if source.is_whole else ():
            totals = self._sources[name]
            is_stuck = marks.now_s - totals.lane.moved_s >= _STUCK_IDLES * self._idle_s
            is_silent = marks.now_s - totals.lane.heard_s >= min(self._idle_s / 2, 2.5)
            if is_silent or (is_stuck and totals.changed):
                marks.settle(totals.lane)
                reports.append(self._report(name, totals))
        self.aggregation.check_size(self._size)
        return reports

    def _take(self, piece: Piece) -> Piece | None:
        marks, name = self.aggregation.marks, piece.lane
        if name == UNSEEN:
            marks.missed(name)
            return None
        totals = self._sources.get(name)
        is_new = totals is None
        if totals is None:
            lane = marks.hear(name, piece.name)
            totals = self._sources[name] = _Totals(lane, piece.after, piece.after, marks.now_s)
        self._add(totals, piece)
        self._unreported[name] = None
        newest = totals.lane.newest
        floor = MIN_TIME if newest is None else self._panes.floor(newest - marks.lateness)
        if piece.is_gone or piece.missed is not None or floor > totals.floor:
            totals.floor = floor
            report = self._report(name, totals)
            report.missed, report.is_gone = piece.missed, piece.is_gone
            if piece.is_gone:
                self._size -= len(self._sources.pop(name).states)
            return report
        if is_new or marks.now_s - totals.told_s >= min(self._idle_s / 5, 1):
            return self._told(name, totals)
        return None

    def _add(self, totals: _Totals, piece: Piece) -> None:
        aggregates, length = self.aggregation.aggregates, self._panes.length
        readings = aggregates.readings(admit(self.aggregation, piece, piece.items))
        states = []
        for reading in readings:
            place = reading[TIME] - reading[TIME] % length, reading[GROUP]
            if place not in totals.states:
                totals.states[place] = aggregates.new()
                self._size += 1
            totals.changed[place] = totals.changed.get(place, (0, 0))[0] + 1, reading[SEQ]
            states.append(totals.states[place])
        aggregates.add(states, readings)
        totals.position = piece.until

    def _report(self, name: str, totals: _Totals) -> Piece:
        report = self._told(name, totals)
        report.until = totals.sent = totals.position
        changes = totals.changed.items()
        report.items = [(*at, totals.states[at].copy(), new) for at, (new, _) in changes]
        report.positions = [seq for _, seq in totals.changed.values()]
        kept = {at: state for at, state in totals.states.items() if at[0] >= totals.floor}
        self._size -= len(totals.states) - len(kept)
        totals.states, totals.changed = kept, {}
        del self._unreported[name]
        return report

    def _told(self, name: str, totals: _Totals) -> Piece:
        marks = self.aggregation.marks
        is_still, totals.told_s = totals.lane.moved_s <= totals.told_s, marks.now_s
        spans = marks.holes.spans[-_RECENT_HOLES:]
        progress: Any = totals.lane.newest, name in marks.holes.open, spans
        at = totals.sent
        return Piece(name, at, at, name=totals.lane.name, progress=progress, is_still=is_still)
