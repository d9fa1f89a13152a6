"""Aggregation in a task: from readings to the results of windows."""

from collections.abc import Sequence

from nexusnotify.model import Gap, Notification
from nexusnotify.processing.splitter import SourceUpdate
from nexusnotify.processing.times import MIN_TIME
from nexusnotify.query.aggregates import GROUP
from nexusnotify.query.aggregation import Aggregation
from nexusnotify.query.flow.inputs import Input
from nexusnotify.query.flow.outbox import ResultOutbox
from nexusnotify.query.flow.pieces import Piece
from nexusnotify.query.flow.results import LATE, LOST, Result
from nexusnotify.query.flow.task import Task
from nexusnotify.query.groups import Group, share_of
from nexusnotify.query.options import Timing
from nexusnotify.query.plan import Plan
from nexusnotify.query.windows.base import ClosedWindow

_REPLAY_S = 10.0  # for the logs' first gaps to come


class Windowing:
    def __init__(self, plan: Plan, timing: Timing, task: Task, outbox: ResultOutbox) -> None:
        self.aggregation = Aggregation(plan, timing)
        self._task, self._outbox = task, outbox

    def run(self, pieces: list[Piece], source: Input) -> None:
        aggregation = self.aggregation
        if not aggregation.has_backlog:
            aggregation.listen(source.now_s, source.spell)
            self._take_all(pieces)
        self._give(aggregation.close(is_whole=source.is_whole))
        if source.is_whole:
            self._check_size()

    def _take_all(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            self._take(piece)

    def _take(self, piece: Piece) -> None:
        readings = self.aggregation.aggregates.readings(self._admit(piece, piece.items))
        if self._task.fragment:
            readings = [one for one in readings if self._is_ours(one[GROUP])]
        self.aggregation.windows.add(readings)

    def _give(self, closed: list[ClosedWindow], member: str = "") -> None:
        aggregation, author = self.aggregation, self._task.seniority
        is_adrift = self._task.rank > 0 and aggregation.windows.window.kind == "count"
        is_adrift &= bool(aggregation.holes)
        for one in closed:
            about = one.group, one.start, one.end, one.tie, one.state[0], one.version
            slots = aggregation.slots(one)
            result = Result(*about, one.given.is_incomplete, slots, author, is_adrift)
            self._outbox.put(member, result)

    def _check_size(self) -> None:
        self.aggregation.check_size()

    def _admit(self, piece: Piece, readings: Sequence[Notification]) -> Sequence[Notification]:
        aggregation, time, gap = self.aggregation, self.aggregation.time, None
        if piece.missed is not None:
            gap = Gap(piece.lane, piece.name, 1, None if piece.is_gone else piece.missed, LOST)
            self._outbox.put_gap(LOST)
            known = time.sources.get(piece.lane)
            is_unread = not piece.times and (known is None or known.last is None)
            if self._task.rank and time.now_s < _REPLAY_S and is_unread and not piece.is_gone:
                # Its log has been cut short, however far other sources' replays have got.
                aggregation.holes.open(piece.lane, MIN_TIME, time.newest, is_loss=False)
        update = SourceUpdate(piece.lane, piece.name, readings, gap, False, piece.is_cut_off)
        counted: Sequence[Notification] = ()
        if gap or piece.times or not piece.is_gone:
            counted, late = aggregation.admit(update, piece.times)
            if late:
                self._outbox.put_gap(LATE)
        if piece.is_gone:
            time.end(piece.lane)
        return counted

    def _is_ours(self, group: Group) -> bool:
        fragment = self._task.fragment
        return not fragment or share_of(group, fragment[1]) == fragment[0]
