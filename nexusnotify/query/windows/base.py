"""What the kinds of window have in common. Times are microseconds since the epoch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from nexusnotify.processing.times import MIN_TIME
from nexusnotify.query.aggregates import Accumulator, Aggregates, Reading
from nexusnotify.query.groups import Group, in_order
from nexusnotify.query.plan import Window

# `close` may stop after this many, so that a leap in time does not stall the process.
ENOUGH = 5000


class ClosedWindow(NamedTuple):
    """One group's window. `due` is the watermark that closes it."""

    due: int
    start: int
    end: int
    group: Group
    state: Accumulator


class Windows(ABC):
    def __init__(self, window: Window, aggregates: Aggregates) -> None:
        self.window = window
        self.aggregates = aggregates
        self.size = 0  # how many states and readings are held
        self.done = MIN_TIME  # all that is due by this time has been closed

    def floor(self, watermark: int) -> int:
        """The earliest time that is not late at this watermark."""
        return watermark

    @abstractmethod
    def add(self, readings: Sequence[Reading]) -> None:
        """None of them may be late."""

    @abstractmethod
    def close(self, watermark: int) -> list[ClosedWindow]:
        """Some of what is due, in order. There is more while `done` is below the floor."""

    @abstractmethod
    def last_due(self, time: int) -> int:
        """When the last window that holds this time is due."""

    def resume_at(self, time: int) -> int:
        """Where time goes on, if all windows were closed early when it had got this far."""
        return max(time + 1, self.done + 1)

    @abstractmethod
    def save(self) -> Any: ...

    @abstractmethod
    def load(self, stored: Any) -> None: ...


def in_closing_order(closed: list[ClosedWindow]) -> list[ClosedWindow]:
    return sorted(closed, key=lambda one: (one.due, in_order(one.group)))
