"""The stateful operator: readings go into windows, and groups come out as the watermark passes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from nexusnotify.errors import LimitExceeded
from nexusnotify.limits import quoted
from nexusnotify.model import Notification, time_at
from nexusnotify.processing.times import MAX_TIME, MIN_TIME
from nexusnotify.processing.watermarks import Arrivals, Watermarks
from nexusnotify.query.aggregates import Aggregates, Reading
from nexusnotify.query.groups import values_of
from nexusnotify.query.options import Timing
from nexusnotify.query.plan import Plan
from nexusnotify.query.splitter import SourceUpdate
from nexusnotify.query.windows import windows_for
from nexusnotify.query.windows.base import ClosedWindow
from nexusnotify.tasks import log


class Aggregation:
    def __init__(self, plan: Plan, timing: Timing) -> None:
        assert plan.window
        self.aggregates = Aggregates(plan)
        self.windows = windows_for(plan.window, self.aggregates)
        kind = Arrivals if timing.processing_time else Watermarks
        window_us = None if plan.window.kind == "count" else plan.window.size
        self.marks = kind(self.windows.floor, window_us, timing.lateness_s, timing.idle_s)
        self.late = 0
        self.has_backlog = False  # `close` has more to give at once
        self._max_state = timing.max_state
        self._ending: tuple[int, int] | None = None  # while all closes: where it is then to go on
        self._has_warned = False

    @property
    def done(self) -> int:
        """Every window that is due by this time has been given out."""
        return min(self.windows.done, self._ending[0]) if self._ending else self.windows.done

    def admit(self, update: SourceUpdate) -> tuple[Sequence[Notification], list[Notification]]:
        """Note a source's progress, and part its readings into those on time and the late."""
        marks, on_time, late = self.marks, update.readings, list[Notification]()
        if update.is_gone:
            marks.end(update.source)
        elif update.source:
            marks.hear(update.source, update.name)
            on_time, late = marks.admit(update.source, update.readings)
        if update.gap:
            marks.missed(update.source)
        self.late += len(late)
        return on_time, late

    def add(self, readings: Sequence[Reading]) -> None:
        self.windows.add(readings)

    def close(self, *, for_good: bool = False, eagerly: bool = False) -> list[ClosedWindow]:
        """`eagerly` ends a count window at a lone source's newest reading, and not at its next."""
        marks, windows = self.marks, self.windows
        if not self._ending and (for_good or (marks.has_ended and windows.size)):
            self._ending = self._after_ending()
        if self._ending:
            closed = windows.close(MAX_TIME)
            self.has_backlog = windows.size > 0
            if windows.window.kind == "count":
                closed = [one._replace(due=min(one.due, self._ending[0])) for one in closed]
            if not self.has_backlog:
                (windows.done, marks.reached), self._ending = self._ending, None
            return closed
        is_eager = eagerly and windows.window.kind == "count" and len(marks.lanes) == 1
        closed = windows.close(marks.reached + is_eager)
        self.has_backlog = windows.done < windows.floor(marks.reached)
        return closed

    def check_size(self, elsewhere: int = 0) -> None:
        size = self.windows.size + elsewhere
        if size > self._max_state and not self.has_backlog and not self.marks.is_meeting:
            slowest = self.marks.slowest
            waiting = f", and waits for source {quoted(slowest.name)}" if slowest else ""
            raise LimitExceeded(
                f"the query holds {size:,} open groups and readings{waiting}; the limit is "
                f"{self._max_state:,} (group by fewer values, shorten the windows or the lateness, "
                "or raise max_state)"
            )

    def slots(self, closed: ClosedWindow) -> list[Any]:
        """The group, as HAVING and the columns read it."""
        window, holes = self.windows.window, self.marks.holes
        # A missing reading just before a session would have been a part of it.
        first = closed.start - (window.size - 1 if window.kind == "session" else 0)
        is_touched = bool(holes) and holes.touch(first, closed.end - (window.kind != "count"))
        bounds: list[datetime] = [time_at(closed.start), time_at(closed.end)]
        results = self.aggregates.results(closed.state)
        is_touched = is_touched or self.aggregates.is_doubtful(closed.state)
        return [*values_of(closed.group), *results, *bounds, is_touched]

    def warn_of(self, late: Sequence[Notification], name: str) -> None:
        if late and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s left out %s of source %s, whose time %s is behind the watermark (give a longer "
                "lateness); more of these are only counted",
                *(name, quoted(late[0].event), late[0].source_name, late[0].time.isoformat()),
            )

    def save(self) -> Any:
        return self.late, self._ending, self.windows.done, self.marks.save(), self.windows.save()

    def load(self, stored: Any) -> None:
        late, ending, done, marks, windows = stored
        self.late, self.windows.done = int(late), int(done)
        self._ending = None if ending is None else (int(ending[0]), int(ending[1]))
        self.marks.load(marks)
        self.windows.load(windows)
        self.has_backlog = self._ending is not None

    def _after_ending(self) -> tuple[int, int]:
        """Windows of absurd times close too, but time does not follow them."""
        marks, windows = self.marks, self.windows
        newest = MIN_TIME if marks.newest is None else marks.newest
        resumed = windows.resume_at(newest)
        return max(windows.done, windows.last_due(newest), resumed), max(marks.reached, resumed)
