"""What the kinds of window have in common. Times are microseconds since the epoch.

A window is kept after it has closed. If it then changes, it closes again.
"""

import heapq
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from nexusnotify.processing.times import MIN_TIME, SECOND_US
from nexusnotify.query.aggregates import Accumulator, Aggregates, Reading
from nexusnotify.query.groups import Group, in_order
from nexusnotify.query.plan import Window

T = TypeVar("T")

# `close` may stop after this many, so that a leap in time does not stall the process.
ENOUGH = 5000


class Given(msgspec.Struct, gc=False):
    """What has been said under one group and time."""

    version: int = 0
    is_incomplete: bool = False
    rows: int = 0
    is_shown: bool = False  # the last row stands, and was no retraction

    def save(self) -> tuple[Any, ...]:
        return msgspec.structs.astuple(self)

    @classmethod
    def load(cls, stored: Any) -> "Given":
        version, is_incomplete, rows, is_shown = stored
        return cls(int(version), bool(is_incomplete), int(rows), bool(is_shown))


class ClosedWindow(msgspec.Struct, gc=False):
    """One group's window. With no readings, it has been replaced by one that has other bounds.

    `version` changes with the readings that it has. `state` must be read before more are added.
    """

    start: int
    end: int
    group: Group
    state: Accumulator
    given: Given
    version: int
    tie: int = 0  # how many count windows of its group just before it have the same end


class Deadline(NamedTuple):
    """Which windows are due in one round of closing."""

    watermark: int
    revises: bool = False  # those that have closed before get their turn
    # With `patience_s`, also those that have had no reading for so long, and are over by `clock`.
    patience_s: float | None = None
    clock: int = MIN_TIME


class Windows(ABC, Generic[T]):
    """A `T` is what closes at one time: the windows with one end, a session, or a group's next."""

    def __init__(self, window: Window, aggregates: Aggregates) -> None:
        self.window = window
        self.aggregates = aggregates
        self.now_s = 0.0
        self.size = 0  # how many states and readings are held
        self.horizon = MIN_TIME  # an earlier reading can no longer be counted
        self._open: dict[T, None] = {}
        self._stale: dict[T, None] = {}  # they have closed, and changed since
        # By when each was due as it was put in. One that has grown since is put in again.
        self._queue: list[tuple[int, int, T]] = []
        self._numbers = itertools.count()
        self._round: Iterator[list[ClosedWindow]] | None = None

    @property
    def has_backlog(self) -> bool:
        """The last round is not over. Nothing may be added or forgotten until it is."""
        return self._round is not None

    def close(self, deadline: Deadline) -> list[ClosedWindow]:
        self._round = self._round or self._closing(deadline)
        closed: list[ClosedWindow] = []
        for some in self._round:
            closed += some
            if len(closed) >= ENOUGH:
                break
        else:
            self._round = None
        return sorted(closed, key=lambda one: (one.end, *in_order(one.group)))

    @abstractmethod
    def add(self, readings: Sequence[Reading]) -> None:
        """None of them may be before the horizon."""

    @abstractmethod
    def reopen(self, first: int, last: int) -> None:
        """Have the closed windows that touch these times close again."""

    @abstractmethod
    def kept(self) -> list[tuple[int, int]]:
        """What only revisions need, in order: a horizon, and how much more it would free."""

    @abstractmethod
    def forget(self, horizon: int) -> None:
        """It must be one that `kept` has just given."""

    @abstractmethod
    def save(self) -> Any: ...

    @abstractmethod
    def load(self, stored: Any) -> None: ...

    @abstractmethod
    def load_version_1(self, stored: Any, done: int) -> None:
        """Those had only open windows. All that was due by `done` had closed."""

    @abstractmethod
    def _due_of(self, item: T) -> int: ...

    @abstractmethod
    def _touched_s(self, item: T) -> float:
        """When it last had a reading."""

    @abstractmethod
    def _close(self, item: T, deadline: Deadline) -> list[ClosedWindow]: ...

    def _schedule(self, item: T, *, has_closed: bool = False) -> None:
        if item in self._open:
            return
        if has_closed:
            self._stale[item] = None
        elif item not in self._stale:
            self._open[item] = None
            heapq.heappush(self._queue, (self._due_of(item), next(self._numbers), item))

    def _unschedule(self, item: T) -> None:
        self._open.pop(item, None)
        self._stale.pop(item, None)

    def _is_due(self, due: int, touched_s: float, deadline: Deadline) -> bool:
        if due <= deadline.watermark or deadline.patience_s is None:
            return due <= deadline.watermark
        extra_s = self.now_s - touched_s - deadline.patience_s
        # One that lies in the future is over once it has had no reading for its whole length.
        length = 0 if self.window.kind == "count" else self.window.size
        return extra_s >= 0 and (due <= deadline.clock or extra_s * SECOND_US >= length)

    def _closing(self, deadline: Deadline) -> Iterator[list[ClosedWindow]]:
        queue, found = self._queue, dict[T, int]()
        while queue and queue[0][0] <= deadline.watermark:
            item = heapq.heappop(queue)[2]
            if item in self._open and (due := self._due_of(item)) <= deadline.watermark:
                found[item] = due
            elif item in self._open:
                heapq.heappush(queue, (due, next(self._numbers), item))
        is_patient = deadline.patience_s is not None
        others: Iterable[T] = itertools.chain(
            self._stale if deadline.revises else (), self._open if is_patient else ()
        )
        for item in others:
            due = self._due_of(item)
            if self._is_due(due, self._touched_s(item) if is_patient else 0, deadline):
                found[item] = due
        if len(queue) > 2 * len(self._open) + ENOUGH:
            self._queue = sorted(one for one in queue if one[2] in self._open)
        for _, items in itertools.groupby(sorted(found, key=found.__getitem__), found.get):
            closed = []
            for item in items:
                self._unschedule(item)
                closed += self._close(item, deadline)
            yield closed
