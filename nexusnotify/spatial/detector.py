"""What a detector is given and what it returns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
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


class Detector:
    """Turns positions into detections. A detector of your own needs only `update`.

    Its methods run on the event loop, one at a time, and must not block.
    """

    crs: str | None = None
    """The frame of the positions that it is given. None is longitude and latitude."""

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
