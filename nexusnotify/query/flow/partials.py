"""Aggregates each source's readings by pane near that source, and combines the running totals."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nexusnotify.processing.times import MAX_TIME, MIN_TIME
from nexusnotify.query.aggregates import GROUP, SEQ, TIME, Accumulator
from nexusnotify.query.aggregation import Aggregation
from nexusnotify.query.flow.inputs import UNSEEN, Input
from nexusnotify.query.flow.outbox import ResultOutbox
from nexusnotify.query.flow.pieces import Piece
from nexusnotify.query.flow.results import LATE, LOST
from nexusnotify.query.flow.task import Task
from nexusnotify.query.flow.windowing import Windowing
from nexusnotify.query.groups import Group, restored
from nexusnotify.query.options import Timing
from nexusnotify.query.plan import Plan
from nexusnotify.query.windows.panes import Panes

_KEPT_SHARE = 4  # of `max_state`


@dataclass(slots=True)
class _Total:
    """All that one source has in a pane and group, from one of its numbers to another."""

    first: int
    last: int
    state: Accumulator
    new: int = 0  # how many of those readings have not been reported


class _Pane(NamedTuple):
    start: int
    begins: int
    ends: int


@dataclass(slots=True)
class _Source:
    name: str
    position: int
    sent: int
    sent_s: float
    told_s: float = float("-inf")
    heard_s: float = 0.0
    times: list[int] = field(default_factory=list)  # a sample of those not yet told
    due: int = MAX_TIME  # the earliest end of a pane that has changed
    totals: dict[tuple[_Pane, Group], _Total] = field(default_factory=dict)
    changed: dict[tuple[_Pane, Group], _Total] = field(default_factory=dict)


class Partials:
    """It reports a source's totals before it tells of a time that would close their windows."""

    def __init__(self, plan: Plan, timing: Timing) -> None:
        self.aggregation = Aggregation(plan, timing)
        assert isinstance(self.aggregation.windows, Panes)
        self._panes, self._time = self.aggregation.windows, self.aggregation.time
        self._sources: dict[str, _Source] = {}
        self._unreported: dict[str, _Source] = {}
        self._size = 0
        self._forget_at = timing.max_state // _KEPT_SHARE

    def run(self, pieces: list[Piece], source: Input) -> list[Piece]:
        time = self._time
        time.now_s = source.now_s
        reports = [report for piece in pieces if (report := self._take(piece))]
        for lane, one in list(self._unreported.items()) if source.is_whole else ():
            # Well before it counts as idle, or its windows as having had no more readings.
            is_silent = time.now_s - one.heard_s >= min(time.idle_s / 2, 2.5)
            if is_silent or time.now_s - one.sent_s >= time.patience_s / 2:
                reports.append(self._report(lane, one))
        if self._size > self._forget_at:
            reports += [self._report(*one) for one in list(self._unreported.items())]
            self._forget()
        return reports

    def _take(self, piece: Piece) -> Piece | None:
        lane, time = piece.lane, self._time
        if lane == UNSEEN:
            return piece
        one = self._sources.get(lane) or _Source(piece.name, piece.after, piece.after, time.now_s)
        self._sources[lane] = self._unreported[lane] = one
        one.name, one.heard_s, one.position = piece.name or one.name, time.now_s, piece.until
        one.times += piece.times
        del one.times[1:-3]
        self._add(one, piece)
        is_broken = piece.is_gone or piece.missed is not None
        if is_broken or max(one.times, default=MIN_TIME) - time.lateness >= one.due:
            report = self._report(lane, one)
        elif piece.is_cut_off or time.now_s - one.told_s >= min(time.idle_s / 5, 1):
            report = self._told(lane, one)
        else:
            return None
        report.missed, report.is_gone = piece.missed, piece.is_gone
        report.is_cut_off = piece.is_cut_off
        if is_broken:  # a total must not span a gap, which another copy may have filled
            self._size -= len(self._sources.pop(lane).totals)
        return report

    def _add(self, source: _Source, piece: Piece) -> None:
        aggregates, pane, states = self.aggregation.aggregates, _Pane(0, 0, 0), []
        readings = aggregates.readings(piece.items)
        for reading in readings:
            if not pane.begins <= reading[TIME] < pane.ends:
                pane = _Pane(*self._panes.pane_of(reading[TIME]))
                source.due = min(source.due, pane.ends)
            place = pane, reading[GROUP]
            total = source.totals.get(place)
            if total is None:
                total = source.totals[place] = _Total(reading[SEQ], 0, aggregates.new())
                self._size += 1
            total.last, total.new, source.changed[place] = reading[SEQ], total.new + 1, total
            states.append(total.state)
        aggregates.add(states, readings)

    def _report(self, lane: str, source: _Source) -> Piece:
        report, changed = self._told(lane, source), source.changed
        report.until = source.sent = source.position
        report.items = [(*at, one.first, one.state[:], one.new) for at, one in changed.items()]
        report.positions = [one.last for one in changed.values()]
        for one in changed.values():
            one.new = 0
        source.changed, source.due, source.sent_s = {}, MAX_TIME, self._time.now_s
        del self._unreported[lane]
        return report

    def _told(self, lane: str, source: _Source) -> Piece:
        times, source.times, source.told_s = source.times, [], self._time.now_s
        return Piece(lane, source.sent, source.sent, name=source.name, times=times)

    def _forget(self) -> None:
        """The older half. A later reading begins another total, which is added to the first."""
        ends = sorted(pane.ends for one in self._sources.values() for pane, _ in one.totals)
        horizon = ends[len(ends) // 2]
        for one in self._sources.values():
            one.totals = {at: total for at, total in one.totals.items() if at[0].ends > horizon}
        self._size = sum(len(one.totals) for one in self._sources.values())


class Combining(Windowing):
    """A total replaces those of its source that it covers, whichever copy sent them."""

    def __init__(self, plan: Plan, timing: Timing, task: Task, outbox: ResultOutbox) -> None:
        super().__init__(plan, timing, task, outbox)
        assert isinstance(self.aggregation.windows, Panes)
        self._panes = self.aggregation.windows
        self._totals: dict[_Pane, dict[Group, dict[str, list[_Total]]]] = {}
        self._changed: dict[tuple[_Pane, Group], None] = {}
        self._extra = 0  # how many totals there are beyond one for each pane and group
        self._max_extra = timing.max_state // _KEPT_SHARE

    def _take(self, piece: Piece) -> None:
        aggregation = self.aggregation
        self._admit(piece, ())
        for last, (bounds, stored, first, state, new) in zip(
            piece.positions, piece.items, strict=True
        ):
            pane, group = _Pane(*bounds), restored(stored)
            if pane.begins < self._panes.horizon:
                aggregation.late += new
                self._outbox.put_gap(LATE)
            elif self._is_ours(group):
                self._add(pane, group, piece.lane, _Total(first, last, state))

    def _add(self, pane: _Pane, group: Group, lane: str, total: _Total) -> None:
        lanes = self._totals.setdefault(pane, {}).setdefault(group, {})
        known = lanes.get(lane, [])
        covered = [one for one in known if one.last >= total.first]
        if covered and covered[0].first < total.first:  # its copy began in the middle of that
            self.aggregation.holes.add(pane.begins, pane.ends - 1)
            self._outbox.put_gap(LOST)
        if total.state[0] > sum(one.state[0] for one in covered):
            self._extra += bool(lanes) - len(covered)
            lanes[lane] = [*known[: len(known) - len(covered)], total]
            self._changed[pane, group] = None

    def _take_all(self, pieces: list[Piece]) -> None:
        super()._take_all(pieces)
        aggregates = self.aggregation.aggregates
        for pane, group in self._changed:
            lanes, state = self._totals[pane][group], aggregates.new()
            for one in (one for lane in sorted(lanes) for one in lanes[lane]):
                aggregates.merge(state, one.state)
            self._panes.set_state(pane.start, group, state)
        self._changed.clear()

    def _check_size(self) -> None:
        """A pane has a total for each source, so those may need room before the windows do."""
        panes, before = self._panes, self._panes.horizon
        if (
            self._extra > self._max_extra
            and not panes.has_backlog
            and (kept := self.aggregation.kept())
        ):
            panes.forget(kept[len(kept) // 2][0])
        else:
            self.aggregation.check_size(self._extra)
        if panes.horizon > before:
            for pane in [pane for pane in self._totals if pane.begins < panes.horizon]:
                groups = self._totals.pop(pane).values()
                self._extra -= sum(sum(map(len, lanes.values())) - 1 for lanes in groups)
