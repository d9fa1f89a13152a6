"""What detectors share: the latest position of each object, time-outs, and saved state."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

import msgspec

from nexusnotify.errors import InvalidCursor
from nexusnotify.geo.geometry import normal_crs
from nexusnotify.model import EPOCH, FIRST_US, microseconds, time_at
from nexusnotify.spatial.arguments import Keys, check_room_for_object, duration_us, key_set
from nexusnotify.spatial.deadlines import Deadlines
from nexusnotify.spatial.detector import Detection, Detector, Position, Verdict, marked_late

MAX_OVERTAKEN = 100_000
_APART_US = 3600 * 1_000_000


class Track(msgspec.Struct, array_like=True, gc=False):
    """`lag_us` is how far the position was behind the observation's clock.

    Deadlines allow for it, or an object whose reports are delayed would time out after each.
    """

    time_us: int
    x: float
    y: float
    lag_us: int = 0


T = TypeVar("T", bound=Track)


def restored(detector: Detector, data: Any, form: Any) -> Any:
    try:
        return msgspec.convert(data, form)
    except msgspec.ValidationError as error:
        raise unfit(detector, str(error)) from None


def unfit(detector: Detector, why: str) -> InvalidCursor:
    return InvalidCursor(
        f"the saved state is not that of this {type(detector).__name__}: {why} "
        "(use another checkpoint file, or delete this one to start afresh)"
    )


class Tracker(Detector, ABC, Generic[T]):
    """A subclass handles `_moved`, reports with `_emit`, and closes what is open in `_lost`."""

    _kind: str
    _track_type: type[T]

    def __init__(
        self, keys: Keys, timeout: float | None, crs: str | None, **described: Any
    ) -> None:
        self.crs = normal_crs(crs)
        self._keys = key_set("keys", keys)
        self._timeout_us = None if timeout is None else duration_us("timeout", timeout)
        self._described = {
            **described,
            "keys": self._keys and sorted(self._keys),
            "timeout": timeout and float(timeout),
            "crs": self.crs,
        }
        self._tracks: dict[str, T] = {}
        self._deadlines = Deadlines()
        self._clock_us = FIRST_US
        # The clock is usually moved to a position's own time, which then needs no second reckoning.
        self._time, self._time_us = EPOCH, 0
        self._found: list[Detection] = []
        # By object, the time of the last deadline that the clock passed in place of a position.
        self._overtaken: dict[str, int] = {}

    def update(self, position: Position) -> list[Detection]:
        key = position.key
        if self._keys is None or key in self._keys:
            now_us = self._time_us if position.time is self._time else microseconds(position.time)
            self._apply_position(position, now_us)
            self._applied(position, now_us)
        return self._take()

    def advance(self, time: datetime) -> list[Detection]:
        self._time, self._time_us = time, microseconds(time)
        self._run_to(self._time_us)
        return self._take()

    def finish(self) -> list[Detection]:
        # No delayed position can come now, so deadlines no longer wait for one.
        for key, track in self._tracks.items():
            if 0 < track.lag_us <= _APART_US:
                track.lag_us = 0
                self._schedule(key, track)
        self._run_to(self._clock_us)
        for key, track in sorted(self._tracks.items()):
            # An object of an old file does not last until the time of live ones beside it.
            own_us = self._clock_us - track.lag_us
            self._lost(key, track, max(own_us, track.time_us), "ended")
            self._forget(key)
        return self._take()

    def save(self) -> Any:
        return msgspec.to_builtins([self._clock_us, self._tracks], order="deterministic")

    def load(self, data: Any) -> None:
        form = tuple[int, dict[str, self._track_type]]  # type: ignore[name-defined]
        self._clock_us, self._tracks = restored(self, data, form)
        self._deadlines = Deadlines()
        for key, track in self._tracks.items():
            self._schedule(key, track)

    def describe(self) -> dict[str, Any]:
        return {"kind": self._kind, **self._described}

    def _update_behind(self, position: Position) -> Verdict:
        if self._was_overtaken(position):
            del self._overtaken[position.key]
            return marked_late(self.update(position)), False
        return self.update(position), True

    def _update_backlog(self, positions: Sequence[Position]) -> Verdict:
        return (), not self._follows(positions[0].key)

    def _save_history(self) -> Any:
        return self._overtaken

    def _load_history(self, data: Any) -> None:
        self._overtaken = restored(self, data or {}, dict[str, int])

    def _follows(self, key: str) -> bool:
        return self._keys is None or key in self._keys

    def _was_overtaken(self, position: Position) -> bool:
        due_us = self._overtaken.get(position.key)
        return due_us is not None and microseconds(position.time) <= due_us

    def _twin(self, tracks: dict[str, T]) -> Self:
        """One with the same parameters, to try positions on."""
        twin = copy(self)
        twin._tracks, twin._deadlines, twin._found = tracks, Deadlines(), []
        return twin

    def _apply_position(self, position: Position, now_us: int) -> None:
        key = position.key
        track = self._tracks.get(key)
        if track is not None and (due_us := self._due(track)) is not None and due_us < now_us:
            self._catch_up(key, track, now_us)
            track = self._tracks.get(key)
        self._moved(position, now_us, track)

    def _applied(self, position: Position, now_us: int) -> None:
        """The position has been judged."""

    @abstractmethod
    def _moved(self, position: Position, now_us: int, track: T | None) -> None:
        """`track` is as the object's last position left it."""

    def _lost(self, key: str, track: T, time_us: int, reason: str) -> None:
        """The object is about to be forgotten."""

    def _due(self, track: T) -> int | None:
        """When `_catch_up` will have work, by the object's own time."""
        return None if self._timeout_us is None else track.time_us + self._timeout_us

    def _catch_up(self, key: str, track: T, now_us: int) -> None:
        """Do what fell due before the object's own time reached `now_us`."""
        if self._timeout_us is not None and track.time_us + self._timeout_us < now_us:
            self._lost(key, track, track.time_us + self._timeout_us, "timeout")
            self._forget(key)

    def _run_to(self, clock_us: int) -> None:
        if clock_us > self._clock_us:
            self._clock_us = clock_us
        while passed := self._deadlines.pop_before(self._clock_us):
            due_us, key = passed
            track = self._tracks[key]
            self._overtaken.pop(key, None)
            self._overtaken[key] = due_us - track.lag_us
            if len(self._overtaken) > MAX_OVERTAKEN:
                self._overtaken = dict([*self._overtaken.items()][MAX_OVERTAKEN // 2 :])
            self._catch_up(key, track, due_us - track.lag_us + 1)
            if key in self._tracks:
                self._schedule(key, track)

    def _follow(self, position: Position, now_us: int, track: T | None) -> T:
        """Keep this as the object's latest position."""
        if track is None:
            check_room_for_object(self, len(self._tracks))
            track = self._tracks[position.key] = self._track_type(now_us, position.x, position.y)
        else:
            track.time_us, track.x, track.y = now_us, position.x, position.y
        track.lag_us = self._clock_us - now_us if self._clock_us > now_us else 0
        self._schedule(position.key, track)
        return track

    def _schedule(self, key: str, track: T) -> None:
        due_us = self._due(track)
        if due_us is None:
            self._deadlines.cancel(key)
        else:
            self._deadlines.set(key, due_us + track.lag_us)

    def _forget(self, key: str) -> None:
        del self._tracks[key]
        self._deadlines.cancel(key)

    def _emit(self, kind: str, key: str, time_us: int, at: Track, **data: Any) -> None:
        self._found.append(Detection(kind, key, time_at(time_us), data, (at.x, at.y)))

    def _take(self) -> list[Detection]:
        found, self._found = self._found, []
        return found
