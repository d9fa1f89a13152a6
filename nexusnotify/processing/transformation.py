"""What a derived subscription runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import msgspec

from nexusnotify.client.intake import Intake
from nexusnotify.model import Gap, Notification


class Derived(msgspec.Struct):
    """A notification that has yet to be given its source and number."""

    event: str
    data: Any
    key: str | None
    time_us: int
    location: Any = None
    crs: str | None = None
    headers: dict[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Late(Gap):
    """A notification that was left out. It reaches its own callback the way that a gap does."""

    notification: Notification

    @classmethod
    def of(cls, one: Notification) -> "Late":
        return cls(one.source, one.source_name, one.seq, one.seq, "late", one)


def gaps_for(left_out: Iterable[Notification], reason: str) -> list[Gap]:
    """One for each run of a source's numbers."""
    gaps: list[Gap] = []
    for one in left_out:
        if gaps and gaps[-1].source == one.source and gaps[-1].last == one.seq - 1:
            gaps[-1] = replace(gaps[-1], last=one.seq)
        else:
            gaps.append(Gap(one.source, one.source_name, one.seq, one.seq, reason))
    return gaps


class Transformation(Protocol):
    """If any of these raises, the state is taken to be spoilt, and is not saved again."""

    name: str  # as in "the detector zones"; a checkpoint written under another is refused

    @property
    def has_backlog(self) -> bool:
        """While it has more to give at once, it is given nothing new."""

    def step(
        self, batch: Sequence[Notification], gap: Gap | None, intake: Intake
    ) -> Iterable[Derived | Gap]:
        """It is called several times a second, also if nothing has come. The gap comes last."""

    def finish(self) -> Iterable[Derived | Gap]: ...

    def save(self) -> Any:
        """Data that JSON can hold."""

    def load(self, state: Any) -> None: ...
