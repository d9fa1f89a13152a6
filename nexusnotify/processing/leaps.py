"""Keeps one wrong timestamp from moving the clock, or from outdating its object's next positions.

Times here are microseconds since the epoch.
"""

from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

from nexusnotify.model import Notification
from nexusnotify.processing.times import SECOND_US, wall_us

LEAP_US = 15 * 60 * SECOND_US
_MAX_LONE_LEAP_US = 24 * 3600 * SECOND_US
_MAX_DOUBTED = 100


class Keyed(Protocol):
    @property
    def key(self) -> str: ...

    @property
    def notification(self) -> Notification: ...


K = TypeVar("K", bound=Keyed)
Timed = tuple[int, K]


class Leaps(Generic[K]):
    """A position far ahead of the newest is held in doubt until another bears it out."""

    def __init__(self, lateness_us: int, on_ahead: Callable[[Notification], None]) -> None:
        self.newest: int | None = None
        self.doubted: dict[str, Timed[K]] = {}
        self._leap_us = LEAP_US + lateness_us
        self._on_ahead = on_ahead
        self._previous: Timed[K] | None = None  # the last to arrive, if it is in doubt

    def sift(self, arrivals: Iterable[Timed[K]]) -> list[Timed[K]]:
        believed: list[Timed[K]] = []
        for arrival in arrivals:
            at, newest = arrival[0], self.newest
            if newest is None or self.doubted or at > newest + self._leap_us:
                believed += self._judge(arrival)
            else:
                believed.append(arrival)
                if at > newest:
                    self.newest = at
        return believed

    def settle(self) -> tuple[list[Timed[K]], list[Timed[K]]]:
        """Nothing more is coming. Return those that are believed, and those that stay in doubt."""
        last, self._previous, believed = self._previous, None, []
        if last and self.newest is not None and last[0] <= self.newest + _MAX_LONE_LEAP_US:
            believed = self._believe(last[0])
        rest, self.doubted = sorted(self.doubted.values(), key=_time), {}
        return believed, rest

    def _judge(self, arrival: Timed[K]) -> list[Timed[K]]:
        at, position = arrival
        future = wall_us() + self._leap_us
        if self._is_leap(at) and self.newest is not None and self.newest <= future < at:
            self._on_ahead(position.notification)
            return []
        believed = []
        previous, self._previous = self._previous, None
        own = self.doubted.get(position.key)
        if own and at < own[0] - self._leap_us:
            self._on_ahead(self.doubted.pop(position.key)[1].notification)
        elif own:
            believed += self._believe(own[0])
        elif self._is_leap(at) and (previous or len(self.doubted) >= _MAX_DOUBTED):
            believed += self._believe(min(at, previous[0]) if previous else at)
        if self._is_leap(at):
            self._previous = self.doubted[position.key] = arrival
            return believed
        return [*believed, *sorted([*self._believe(at), arrival], key=_time)]

    def _is_leap(self, at: int) -> bool:
        return at > (wall_us() if self.newest is None else self.newest) + self._leap_us

    def _believe(self, at: int) -> list[Timed[K]]:
        """The stream has reached this time. Return the doubted that it has caught up with."""
        newest = self.newest = at if self.newest is None else max(at, self.newest)
        reached = sorted((one for one in self.doubted.values() if one[0] <= newest), key=_time)
        for _, position in reached:
            del self.doubted[position.key]
        return reached


def _time(one: Timed[K]) -> int:
    return one[0]
