"""What detectors share: the latest position of each object, time-outs, and saved state."""

from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from copy import copy
from typing import Any, Generic, Self, TypeVar

import msgspec

from nexusnotify.errors import InvalidCursor
from nexusnotify.geo.geometry import normal_crs
from nexusnotify.model import FIRST_US, time_at
from nexusnotify.spatial.arguments import Keys, check_room_for_object, duration_us, key_set
from nexusnotify.spatial.deadlines import Deadlines
from nexusnotify.spatial.detector import BuiltIn, Detection, Detector, Fix, Verdict, marked_late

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


class Tracker(BuiltIn, Generic[T]):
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
        self._found: list[Detection] = []
        # By object, the time of the last deadline that the clock passed in place of a position.
        self._overtaken: dict[str, int] = {}
        self._changed: deque[str] = deque()  # fences, which any thread may add to

    def _update(self, fix: Fix) -> list[Detection]:
        if self._changed:
            self._apply_changes()
        if self._keys is None or fix.key in self._keys:
            self._apply_position(fix)
            self._applied(fix)
        return self._take() if self._found else []

    def _advance(self, time_us: int) -> list[Detection]:
        if self._changed:
            self._apply_changes()
        self._run_to(time_us)
        return self._take() if self._found else []

    def finish(self) -> list[Detection]:
        self._apply_changes()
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

    def _update_behind(self, fix: Fix) -> Verdict:
        if self._was_overtaken(fix):
            del self._overtaken[fix.key]
            return marked_late(self._give_fix(fix)), False
        return self._give_fix(fix), True

    def _update_backlog(self, fixes: Sequence[Fix]) -> Verdict:
        return (), not self._follows(fixes[0].key)

    def _save_history(self) -> Any:
        return self._overtaken

    def _load_history(self, data: Any) -> None:
        self._overtaken = restored(self, data or {}, dict[str, int])

    def _follows(self, key: str) -> bool:
        return self._keys is None or key in self._keys

    def _was_overtaken(self, fix: Fix) -> bool:
        due_us = self._overtaken.get(fix.key)
        return due_us is not None and fix.time_us <= due_us

    def _twin(self, tracks: dict[str, T]) -> Self:
        """One with the same parameters, to try positions on."""
        twin = copy(self)
        twin._tracks, twin._deadlines, twin._found = tracks, Deadlines(), []
        return twin

    def _apply_position(self, fix: Fix) -> None:
        key, now_us = fix.key, fix.time_us
        track = self._tracks.get(key)
        if track is not None and (due_us := self._due(track)) is not None and due_us < now_us:
            self._catch_up(key, track, now_us)
            track = self._tracks.get(key)
        self._moved(fix, track)

    def _apply_changes(self) -> None:
        """Take up what `_changed` names."""

    def _applied(self, fix: Fix) -> None:
        """The position has been judged."""

    @abstractmethod
    def _moved(self, fix: Fix, track: T | None) -> None:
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

    def _follow(self, fix: Fix, track: T | None) -> T:
        """Keep this as the object's latest position."""
        now_us = fix.time_us
        if track is None:
            check_room_for_object(self, len(self._tracks))
            track = self._tracks[fix.key] = self._track_type(now_us, fix.x, fix.y)
        else:
            track.time_us, track.x, track.y = now_us, fix.x, fix.y
        track.lag_us = self._clock_us - now_us if self._clock_us > now_us else 0
        self._schedule(fix.key, track)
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
