"""What a derived subscription runs."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from nexusnotify.client.derived.intake import Intake
from nexusnotify.model import Notification


class Derived(NamedTuple):
    """A notification that has yet to be given its source and number."""

    event: str
    data: Any
    key: str | None
    time: datetime
    location: Any = None
    crs: str | None = None


class Transformation(Protocol):
    """If any of these raises, the state is taken to be spoilt, and is not saved again."""

    name: str  # as in "the detector zones"; a checkpoint written under another is refused

    def step(self, batch: Sequence[Notification], intake: Intake) -> Iterable[Derived]:
        """It is called several times a second, with an empty batch if nothing has come."""

    def finish(self) -> Iterable[Derived]: ...

    def save(self) -> Any:
        """Data that JSON can hold."""

    def load(self, state: Any) -> None: ...
