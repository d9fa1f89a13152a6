"""An observation's clock. Unlike a query's watermark, it can never go back.

Times are microseconds since the epoch. Those in seconds are listening time.
"""

from collections.abc import Iterable
from typing import Any

from nexusnotify.processing import times
from nexusnotify.processing.event_time import EventTime
from nexusnotify.processing.times import MAX_TIME, MIN_TIME, SECOND_US

MAX_STEP_US = 60 * SECOND_US  # that one position alone can take the stream
JITTER_S = 0.05


class Clock:
    """`stream` is the newest time that is borne out. A lull alone bears out only a short step."""

    def __init__(self, time: EventTime) -> None:
        self.time = time
        self.stream = MIN_TIME
        self._stream_s = 0.0
        self._previous: int | None = None

    @property
    def wall(self) -> int:
        return MAX_TIME if self.time.is_ahead else times.wall_us()

    @property
    def running(self) -> int:
        """The stream's time, carried on by real time."""
        return self.stream + round((self.time.now_s - self._stream_s) * SECOND_US)

    def note(self, readings: Iterable[int]) -> None:
        """The times of positions as they came, from whichever source."""
        stream, previous = self.stream, self._previous
        running, latest = self.running, self.wall + MAX_STEP_US
        for at in readings:
            if at > latest:
                continue
            if at > stream:
                if at - MAX_STEP_US <= stream or at - MAX_STEP_US <= running:
                    stream = at
                elif previous is not None and previous > stream:
                    stream = at if abs(at - previous) <= MAX_STEP_US else min(at, previous)
            previous = at
        self._previous = previous
        if stream > self.stream:
            self.stream, self._stream_s = stream, self.time.now_s

    def begin(self) -> None:
        """Take the first position's word, if no other has come and it is not in the future."""
        if self.stream == MIN_TIME and self._previous is not None and not self.time.is_ahead:
            self.stream = self._previous

    def limits(self, *, is_shared: bool) -> tuple[int, int]:
        """How far the clock may go, and the time before which no more positions are expected.

        With `is_shared`, every position waits for the latter. So that it need not wait for each
        source's next, a source that can be heard is then taken to keep up with real time.
        """
        time, wall = self.time, self.wall
        slowest = time.slowest()
        if slowest is None:
            reach = min(self.running, wall) - time.lateness
            if time.has_ended or not time.lateness:
                return reach, MAX_TIME
            return reach, max(reach, times.wall_us() - time.lateness) if time.sources else reach
        complete = slowest[0]
        if is_shared and not time.is_cut_off:
            complete = min(
                one.time
                if one.last is None
                else one.last + round(max(time.now_s - one.last_s - JITTER_S, 0) * SECOND_US)
                for one in time.sources.values()
                if time.is_awaited(one)
            )
        reach = min(complete, self.stream, wall)
        return reach - time.lateness, min(complete, wall) - time.lateness

    def save(self) -> Any:
        return self.time.save(), self.stream, self.running, self._previous

    def load(self, stored: Any) -> None:
        time, stream, running, previous = stored
        self.time.load(time)
        self.stream, self._stream_s = int(stream), (stream - running) / SECOND_US
        self._previous = None if previous is None else int(previous)
