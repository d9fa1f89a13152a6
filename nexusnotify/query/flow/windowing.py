"""Aggregation in a task: from readings or from partial aggregates, to the groups of windows."""

from collections.abc import Sequence

from nexusnotify.model import Gap, Notification
from nexusnotify.processing.splitter import SourceUpdate
from nexusnotify.processing.times import MAX_TIME, MIN_TIME
from nexusnotify.query.aggregates import GROUP, Accumulator, Reading
from nexusnotify.query.aggregation import Aggregation
from nexusnotify.query.flow.inputs import Input
from nexusnotify.query.flow.pieces import Piece
from nexusnotify.query.groups import Group, restored, share_of
from nexusnotify.query.options import Timing
from nexusnotify.query.plan import Plan
from nexusnotify.query.windows.base import ClosedWindow
from nexusnotify.query.windows.panes import Panes

_PROGRESS_EVERY_S = 0.25
_SOME_GAP = Gap("", "", 1, None, "lost")


def admit(
    aggregation: Aggregation, piece: Piece, readings: Sequence[Notification]
) -> Sequence[Notification]:
    gap = None if piece.missed is None else _SOME_GAP
    on_time: Sequence[Notification] = ()
    if gap or readings or not piece.is_gone:
        marks, floor = aggregation.marks, aggregation.windows.floor
        newest = marks.lanes[piece.lane].newest if piece.lane in marks.lanes else None
        on_time, late = aggregation.admit(SourceUpdate(piece.lane, piece.name, readings, gap))
        aggregation.warn_of(late, "a deployed query")
        own = MIN_TIME if newest is None else floor(newest - marks.lateness)
        if any(own <= one._time_us < floor(marks.reached) for one in late):
            piece.missed = piece.until  # in good order, but its source was given up too soon
    if piece.is_gone:
        aggregation.marks.end(piece.lane)
    return on_time


class Windowing:
    def __init__(self, plan: Plan, timing: Timing, fragment: tuple[int, int] | None) -> None:
        self.aggregation = Aggregation(plan, timing)
        self.is_replay = False
        self._has_seen_an_end = False
        self._fragment = fragment
        self._spell = 0
        self._sent, self._sent_s = MIN_TIME, 0.0
        self._has_missed = False

    def run(self, pieces: list[Piece], source: Input) -> list[Piece]:
        aggregation, marks = self.aggregation, self.aggregation.marks
        if not aggregation.has_backlog:
            marks.now_s = source.now_s
            if source.spell != self._spell:
                self._spell = source.spell
                marks.wait_again()
            for piece in pieces:
                self._take(piece)
                self._has_missed |= piece.missed is not None
                self._has_seen_an_end |= piece.is_gone
            if source.is_whole:
                marks.advance()
        closed = self._close()
        aggregation.check_size(self._held())
        after, until = self._sent, aggregation.done
        is_due = until > after and marks.now_s - self._sent_s >= _PROGRESS_EVERY_S
        if not closed and not self._has_missed and not is_due:
            return []
        progress = Piece("", after, until, missed=self._missed(after, until))
        progress.is_adrift = self._is_adrift()
        self._sent, self._sent_s, self._has_missed = until, marks.now_s, False
        return self._pieces(progress, closed)

    def _take(self, piece: Piece) -> None:
        on_time = admit(self.aggregation, piece, piece.items)
        self.aggregation.add(self._ours(self.aggregation.aggregates.readings(on_time)))

    def _close(self) -> list[ClosedWindow]:
        return self.aggregation.close()

    def _held(self) -> int:
        return 0

    def _is_adrift(self) -> bool:
        kind = self.aggregation.windows.window.kind
        # The logs do not say whether all sources had ended at once, which cut these windows short.
        if self.is_replay and self._has_seen_an_end and kind in ("count", "session"):
            return True
        return kind == "count" and bool(self.aggregation.marks.holes)

    def _pieces(self, progress: Piece, closed: list[ClosedWindow]) -> list[Piece]:
        progress.positions = [one.due for one in closed]
        progress.items = [self.aggregation.slots(one) for one in closed]
        return [progress]

    def _ours(self, readings: list[Reading]) -> list[Reading]:
        return (
            [one for one in readings if self._is_ours(one[GROUP])] if self._fragment else readings
        )

    def _is_ours(self, group: Group) -> bool:
        return not self._fragment or share_of(group, self._fragment[1]) == self._fragment[0]

    def _missed(self, after: int, until: int) -> int | None:
        """Until when windows are due that a gap has touched, if any is due in this stretch."""
        holes, windows = self.aggregation.marks.holes, self.aggregation.windows
        spans = [*holes.spans, *((first, MAX_TIME) for first in holes.open.values())]
        dues = [windows.last_due(last) for first, last in spans if first < until]
        if dues and max(dues) > after and until > after:
            return min(max(dues), until)
        return until if self._has_missed else None


class Combining(Windowing):
    """A source's partial aggregate replaces its last, so it is no matter which copy sent either."""

    def __init__(self, plan: Plan, timing: Timing, fragment: tuple[int, int] | None) -> None:
        super().__init__(plan, timing, fragment)
        self._parts: dict[int, dict[tuple[str, Group], Accumulator]] = {}

    def _take(self, piece: Piece) -> None:
        aggregation, marks = self.aggregation, self.aggregation.marks
        floor = aggregation.windows.floor(marks.reached)
        for start, stored, state, new in piece.items:
            group = restored(stored)
            if start < floor:
                aggregation.late += new
                self._has_missed = True
            elif self._is_ours(group):
                pane = self._parts.setdefault(start, {})
                if state[0] >= pane.get((piece.lane, group), [0])[0]:
                    pane[piece.lane, group] = state
        if piece.lane and (piece.progress or not piece.is_gone):
            lane = marks.hear(piece.lane, piece.name)
            if piece.progress is not None:
                self._note(piece, *piece.progress)
            elif not piece.is_still:
                lane.moved_s = marks.now_s  # only the copy that is followed may say how far
        admit(aggregation, piece, ())

    def _note(
        self, piece: Piece, newest: int | None, is_open: bool, spans: list[list[int]]
    ) -> None:
        marks = self.aggregation.marks
        if is_open:
            marks.missed(piece.lane)
        elif newest is not None:
            marks.holes.end(piece.lane, MIN_TIME if spans else newest)
            marks.holes.end("", newest)
        for first, last in spans:
            marks.holes.add(first, last)
        if newest is not None:
            marks.believe(marks.lanes[piece.lane], newest)

    def _close(self) -> list[ClosedWindow]:
        marks, panes = self.aggregation.marks, self.aggregation.windows
        assert isinstance(panes, Panes)
        floor = MAX_TIME if marks.has_ended else panes.floor(marks.reached)
        for start in [start for start in self._parts if start < floor]:
            parts = self._parts.pop(start)
            for lane, group in sorted(parts, key=lambda part: part[0]):
                panes.add_state(start, group, parts[lane, group])
        return super()._close()

    def _held(self) -> int:
        return sum(map(len, self._parts.values()))
