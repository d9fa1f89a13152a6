"""What a detector is given and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum
from typing import Any

import msgspec

from nexusnotify.model import Notification, microseconds, time_at


@dataclass(frozen=True, slots=True)
class Position:
    """Where the object `key` was at `time`, and the notification that said so."""

    key: str
    time: datetime
    x: float
    y: float
    crs: str | None = None
    notification: Notification = field(default_factory=lambda: Notification("position"))


class Fix(msgspec.Struct, order=True, gc=False):
    """A position as it is held and judged. It costs a tenth of a `Position`, and has no datetime.

    They sort by time, then by key, and then by `number`, which is the order of arrival.
    """

    time_us: int
    key: str
    number: int
    x: float
    y: float
    notification: Notification
    given: Position | None = None

    @classmethod
    def of(cls, one: Position) -> "Fix":
        return cls(microseconds(one.time), one.key, 0, one.x, one.y, one.notification, one)

    def position(self) -> Position:
        if self.given is None:
            one = self.notification
            self.given = Position(self.key, one.time, self.x, self.y, one.crs, one)
        return self.given


@dataclass(frozen=True, slots=True)
class Detection:
    """It becomes a notification whose data is `{"kind": kind, **data}`."""

    kind: str
    key: str | None
    time: datetime
    data: Mapping[str, Any] = field(default_factory=dict)
    location: Any = None
    late: bool = field(default=False, repr=False, kw_only=True)
    """It comes after detections of a later time, or might have."""
    gap: str | None = field(default=None, repr=False, kw_only=True)
    """The reason of a gap that goes before it, if results were left out."""


# What positions out of order gave, and whether the results are now those of the right order.
Verdict = tuple[Iterable[Detection], bool]


def marked_late(found: Iterable[Detection]) -> list[Detection]:
    return [replace(one, late=True) for one in found]


class Order(IntEnum):
    """What a position must wait for."""

    OWN = 0  # nothing
    SHARED = 1  # the other objects' positions up to its time
    CLOCK = 2  # those, and the clock


class Detector:
    """Turns positions into detections. A detector of your own needs only `update`.

    Its methods run on the event loop, one at a time, and must not block.
    """

    crs: str | None = None
    """The frame of the positions that it is given. None is longitude and latitude."""

    _order = Order.OWN

    def update(self, position: Position) -> Iterable[Detection]:
        """Each object's positions come in time order. Those of different objects may not."""
        raise NotImplementedError(f"{type(self).__name__} must define update(position)")

    def advance(self, time: datetime) -> Iterable[Detection]:
        """The observation's clock, which runs in the positions' own time, has moved forward."""
        return ()

    def finish(self) -> Iterable[Detection]:
        """The observation ends for good, so whatever is open must be closed."""
        return ()

    def prepare(self, positions: Sequence[Position]) -> None:
        """A hint that `update` is about to be given these, for work that is cheaper in bulk."""

    def save(self) -> Any:
        """All that must outlast a restart, as data that JSON can hold."""
        return None

    def load(self, data: Any) -> None:
        """Take up what `save` returned, before the first position."""

    def describe(self) -> dict[str, Any]:
        """Its `kind` and parameters, from which the event id is made.

        A checkpoint is refused if it was written under another `kind`.
        """
        return {"kind": type(self).__name__}

    # The rest is between an observation and the built-in detectors.

    def _give_batch(self, fixes: Sequence[Fix]) -> None:
        self.prepare([one.position() for one in fixes])

    def _give_fix(self, fix: Fix) -> Iterable[Detection]:
        return self.update(fix.position())

    def _give_time(self, time_us: int) -> Iterable[Detection]:
        return self.advance(time_at(time_us))

    def _expect(self, fixes: Sequence[Fix]) -> None:
        """These come next, in time order. No other of their times is expected."""

    def _update_behind(self, fix: Fix) -> Verdict:
        """As `update`, for one that the clock or another object's position has passed."""
        return self._give_fix(fix), True

    def _update_backlog(self, fixes: Sequence[Fix]) -> Verdict:
        """For positions of one object, in time order, that are older than its last."""
        return (), False

    def _count_open(self) -> int:
        """The enters, starts and meets that have not been closed."""
        return 0

    def _save_history(self) -> Any:
        """What it needs beside `save` to judge positions that are out of order."""
        return None

    def _load_history(self, data: Any) -> None:
        """After `load`. It is None if the checkpoint has none."""


class BuiltIn(Detector, ABC):
    """Works on fixes and microseconds, which an observation gives it as they are."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Where a user's subclass overrides a public method, the observation must call that."""
        super().__init_subclass__(**options)
        for entry, public in _ENTRIES.items():
            is_ours = getattr(cls, public) is getattr(BuiltIn, public)
            setattr(cls, entry, getattr(cls, f"_{public}") if is_ours else getattr(Detector, entry))

    def prepare(self, positions: Sequence[Position]) -> None:
        self._prepare(list(map(Fix.of, positions)))

    def update(self, position: Position) -> list[Detection]:
        return self._update(Fix.of(position))

    def advance(self, time: datetime) -> list[Detection]:
        return self._advance(microseconds(time))

    def _prepare(self, fixes: Sequence[Fix]) -> None:
        pass

    @abstractmethod
    def _update(self, fix: Fix) -> list[Detection]: ...

    @abstractmethod
    def _advance(self, time_us: int) -> list[Detection]: ...


_ENTRIES = {"_give_batch": "prepare", "_give_fix": "update", "_give_time": "advance"}
