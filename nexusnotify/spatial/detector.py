"""What a detector is given and what it returns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum
from typing import Any

from nexusnotify.model import Notification


@dataclass(frozen=True, slots=True)
class Position:
    """Where the object `key` was at `time`, and the notification that said so."""

    key: str
    time: datetime
    x: float
    y: float
    crs: str | None = None
    notification: Notification = field(default_factory=lambda: Notification("position"))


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

    def _expect(self, positions: Sequence[Position]) -> None:
        """These come next, in time order. No other of their times is expected."""

    def _update_behind(self, position: Position) -> Verdict:
        """As `update`, for one that the clock or another object's position has passed."""
        return self.update(position), True

    def _update_backlog(self, positions: Sequence[Position]) -> Verdict:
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
