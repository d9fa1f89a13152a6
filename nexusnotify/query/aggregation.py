"""The stateful operator: readings go into windows, and groups come out when those are due."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from nexusnotify.errors import LimitExceeded
from nexusnotify.limits import quoted
from nexusnotify.model import Gap, Notification, time_at
from nexusnotify.processing import times
from nexusnotify.processing.event_time import EventTime
from nexusnotify.processing.holes import Disorder, Holes
from nexusnotify.processing.splitter import SourceUpdate
from nexusnotify.processing.times import DAY_US, MAX_TIME, MIN_TIME, SECOND_US
from nexusnotify.query.aggregates import Aggregates
from nexusnotify.query.groups import values_of
from nexusnotify.query.options import Timing
from nexusnotify.query.plan import Plan
from nexusnotify.query.windows import windows_for
from nexusnotify.query.windows.base import ClosedWindow, Deadline
from nexusnotify.query.windows.counts import Counts

_REVISE_EVERY_S = 1.0
# Closed windows may have this share of `max_state` for good, and all of it for the time in which
# a large file is published.
_KEPT_SHARE = 4
_TRIM_AFTER_S = 600.0
_bound_at = lru_cache(maxsize=16)(time_at)  # the groups of a window share its bounds


class Aggregation:
    """In processing time, a reading's time is that of its arrival, and the watermark the clock."""

    def __init__(self, plan: Plan, timing: Timing) -> None:
        assert plan.window
        self.aggregates = Aggregates(plan)
        self.windows = windows_for(plan.window, self.aggregates)
        self.time = EventTime(timing.lateness_s, timing.idle_s)
        self.holes = Holes()
        self.late = 0
        self._disorder = Disorder()
        self._timing = timing
        self._arrived = self._furthest = MIN_TIME
        self._elsewhere = 0
        self._revised_s = self._waited_s = self._trimmed_s = 0.0
        self._is_cut_short = False

    @property
    def has_backlog(self) -> bool:
        """`close` has more to give at once, and nothing else may be called until it has."""
        return self.windows.has_backlog

    def listen(self, now_s: float, spell: int) -> None:
        self.time.listen(now_s, spell)
        self.windows.now_s = now_s

    def admit(
        self, update: SourceUpdate, sample: Sequence[int] = ()
    ) -> tuple[Sequence[Notification], list[Notification]]:
        """Note a source's progress, and part its readings into those that count and the late.

        `sample` gives the source's times, if its readings were filtered or aggregated elsewhere.
        """
        time, readings = self.time, update.readings
        if update.source and not update.is_gone:
            source = time.hear(update.source, update.name, is_cut_off=update.is_cut_off)
        if readings and self._timing.processing_time:
            self._arrived = max(times.wall_us(), self._arrived + 1)
            for one in readings:
                one._time_us = self._arrived
        read_at = [one._time_us for one in readings]
        if sample := sample or sample_of(readings):
            self._disorder.note(update.source, read_at or list(sample), time.now_s)
            for name in (update.source, "") if self.holes else ():
                self.holes.close(name, *self._around(update.source, sample[0], sample[0]))
            time.note(source, sample)
        if update.gap:
            self._missed(update.gap)
        if update.is_gone:
            time.end(update.source)
            self._disorder.forget(update.source)
        horizon = self.windows.horizon
        if min(read_at, default=horizon) >= horizon:
            return readings, []
        late = [one for one in readings if one._time_us < horizon]
        self.late += len(late)
        return [one for one in readings if one._time_us >= horizon], late

    def pass_over(self, update: SourceUpdate) -> None:
        """Readings that the filter keeps out still show how far their source has got."""
        source = self.time.hear(update.source, update.name)
        self.time.note(source, sample_of(update.readings))

    def close(self, *, is_whole: bool = True) -> list[ClosedWindow]:
        """Those that are due and have changed. `is_whole` if every source has been told of."""
        if self.has_backlog or is_whole:
            return self._close(Deadline(MIN_TIME) if self.has_backlog else self._deadline())
        return []

    def close_due(self) -> list[ClosedWindow]:
        """As `close`, but no revision is put off."""
        self._revised_s = -_REVISE_EVERY_S
        return self.close()

    def finish(self, *, is_cut_short: bool = False) -> list[ClosedWindow]:
        """Close all, in as many calls as it takes. If cut short, the open ones are incomplete."""
        if isinstance(self.windows, Counts) and not self.has_backlog:
            self.windows.close_short()
        self._is_cut_short = is_cut_short
        return self._close(Deadline(MAX_TIME, revises=True))

    def check_size(self, elsewhere: int = 0) -> None:
        """Forget the oldest closed windows if they are too many. Too many open ones raise."""
        windows, limit = self.windows, self._timing.max_state - elsewhere
        self._elsewhere = elsewhere
        share, now_s = self._timing.max_state // _KEPT_SHARE, self.time.now_s
        if windows.size <= share:
            self._trimmed_s = now_s
        is_due = windows.size > limit or now_s >= self._trimmed_s + _TRIM_AFTER_S
        if not is_due or self.has_backlog or self.time.is_meeting:
            return
        kept = self.kept()
        open_size = windows.size - sum(size for _, size in kept)
        wanted = limit - share if windows.size > limit else open_size + max(share, open_size)
        excess, horizon = windows.size - wanted, None
        for time, size in kept:
            if excess <= 0 and time != horizon:
                break
            excess, horizon = excess - size, time
        if horizon is not None:
            windows.forget(horizon)
        self._trimmed_s = now_s
        if windows.size > limit:
            slowest = self.time.slowest()
            waiting = f", and waits for source {quoted(slowest[1].name)}" if slowest else ""
            raise LimitExceeded(
                f"the query holds {windows.size + elsewhere:,} open groups and readings{waiting}; "
                f"the limit is {self._timing.max_state:,} (group by fewer values, shorten the "
                "windows or the lateness, or raise max_state)"
            )

    def kept(self) -> list[tuple[int, int]]:
        """As the windows give it. Forgetting the future would make all present readings late."""
        latest = MAX_TIME if self.time.is_ahead else times.wall_us()
        return [one for one in self.windows.kept() if one[0] <= latest]

    def slots(self, closed: ClosedWindow) -> list[Any]:
        """The group, as HAVING and the columns read it."""
        results = self.aggregates.results(closed.state)
        bounds = _bound_at(closed.start), _bound_at(closed.end)
        is_incomplete = closed.given.is_incomplete
        is_doubtful = is_incomplete and self.aggregates.is_doubtful(closed.state)
        return [*values_of(closed.group), *results, *bounds, is_incomplete, is_doubtful]

    def save(self) -> Any:
        windows = self.windows
        return self.late, windows.horizon, self.time.save(), self.holes.save(), windows.save()

    def load(self, stored: Any) -> None:
        late, horizon, time, holes, windows = stored
        self.late, self.windows.horizon = int(late), int(horizon)
        self.time.load(time)
        self.holes.load(holes)
        self.windows.load(windows)

    def load_version_1(self, stored: Any) -> None:
        late, ending, done, (_, newest, _, lanes, spans, open_holes, *paused), windows = stored
        newest = MIN_TIME if newest is None else newest
        sources = [(s, name, entry if at is None else at, at) for s, name, entry, at, _ in lanes]
        self.late = int(late)
        self.time.load((newest, False, sources))
        firsts = dict([*open_holes, *paused]).items()
        self.holes.load((spans, [(s, first, max(first, newest), False) for s, first in firsts]))
        self.windows.load_version_1(windows, int(done))
        self.windows.horizon = int(min(done, ending[0]) if ending else done)

    def _missed(self, gap: Gap) -> None:
        """From its source's time to the stream's, until the source's next reading says better."""
        time, source = self.time, self.time.sources.get(gap.source)
        first = last = time.newest
        if self._timing.processing_time:
            self.holes.add(times.wall_us(), times.wall_us())
            return
        if source and source.last is not None:
            first, last = source.last, max(last, source.last)
            if source.time_s is not None and first - source.time > DAY_US:  # it may be wrong
                first = min(first, source.time)
        is_loss = bool(gap.source) and gap.last is None
        if is_loss:
            last = max(last, times.wall_us())  # its unsent readings may be of any time until now
        self.holes.open(gap.source, *self._around(gap.source, first, last), is_loss=is_loss)

    def _around(self, source: str, first: int, last: int) -> tuple[int, int]:
        """Widen a stretch of a source's times by how far its readings are out of order."""
        disorder, lateness = self._disorder.of(source, self.time.now_s), self.time.lateness
        latest = max(last, min(last + disorder, times.wall_us()))
        return first - disorder - lateness, latest + lateness

    def _deadline(self) -> Deadline:
        time, wall, windows = self.time, times.wall_us(), self.windows
        slowest, clock = time.slowest(), wall - time.lateness
        if time.is_meeting:
            return Deadline(MIN_TIME)
        if self._timing.processing_time:
            watermark = wall
        elif slowest:
            # A lone source's count window need not wait for a reading of the same time.
            is_eager = isinstance(windows, Counts) and len(time.sources) == 1
            watermark = slowest[0] - time.lateness + is_eager
        elif time.sources:
            watermark = clock - int(time.idle_s * SECOND_US)
        else:
            watermark = clock if time.has_ended else time.newest - time.lateness
        if isinstance(windows, Counts) and time.has_ended:
            windows.close_short()
        if is_full := windows.size > self._timing.max_state - self._elsewhere:
            # Nothing can be forgotten beyond a window that waits.
            watermark = max(watermark, min(self._furthest + 1, clock))
        revises = is_full or time.now_s >= self._revised_s + _REVISE_EVERY_S
        is_patient = revises and time.now_s >= self._waited_s + time.idle_s and not time.is_cut_off
        if revises:
            self._revised_s = time.now_s
            self._reopen()
        if is_patient:
            self._waited_s = time.now_s
        return Deadline(watermark, revises, time.patience_s if is_patient else None, clock)

    def _reopen(self) -> None:
        changed, self.holes.changed = self.holes.changed, []
        if changed:
            self.windows.reopen(min(changed)[0], max(last for _, last in changed))

    def _close(self, deadline: Deadline) -> list[ClosedWindow]:
        if deadline.watermark == MAX_TIME and not self.has_backlog:
            self._reopen()
        changed = []
        for one in self.windows.close(deadline):
            given, is_incomplete = one.given, bool(one.version) and self._is_incomplete(one)
            if one.version != given.version or is_incomplete != given.is_incomplete:
                given.version, given.is_incomplete = one.version, is_incomplete
                changed.append(one)
        if changed:
            self._furthest = max(self._furthest, changed[-1].end)
        return changed

    def _is_incomplete(self, closed: ClosedWindow) -> bool:
        window = self.windows.window
        # A missing reading just before a session would have been a part of it.
        first = closed.start - (window.size - 1 if window.kind == "session" else 0)
        is_touched = bool(self.holes) and self.holes.touch(
            first, closed.end - (window.kind != "count")
        )
        return is_touched or self._is_cut_short or self.aggregates.is_doubtful(closed.state)


def sample_of(readings: Sequence[Notification]) -> list[int]:
    """Enough of their times to tell how far the source has got."""
    return [
        one._time_us for one in (readings if len(readings) < 5 else (readings[0], *readings[-3:]))
    ]
