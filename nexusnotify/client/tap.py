"""A receiver with one subscription, for an adapter that keeps its cursors elsewhere."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from nexusnotify.client.inner import consumer_of
from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.times import Start
from nexusnotify.client.receiver import Receiver
from nexusnotify.client.subscription import Subscription
from nexusnotify.errors import NexusNotifyError
from nexusnotify.log.cursor import Cursor
from nexusnotify.wire import messages as m

AnyInbox = TypeVar("AnyInbox", bound=Inbox)


class Tap(Generic[AnyInbox]):
    """The adapter reads `inbox` itself. Make it on the loop that will use it."""

    def __init__(
        self,
        arguments: Mapping[str, Any],
        new_inbox: Callable[[int, Callable[[Inbox], None]], AnyInbox],
    ) -> None:
        self._receiver = Receiver(**arguments)
        self._table = self._receiver._table
        self._new_inbox = new_inbox
        self._subscription: Subscription | None = None
        self.inbox = new_inbox(next(self._table.numbers), self._table.progressed)

    @property
    def is_open(self) -> bool:
        return self._subscription is not None

    @property
    def connected(self) -> bool:
        return self._receiver.connected

    @property
    def is_catching_up(self) -> bool:
        return self._table.is_catching_up(self.inbox)

    @property
    def retention_s(self) -> float | None:
        return self._table.retention_s()

    @property
    def neighbours(self) -> m.Neighbours:
        """The nodes that it knows of. Another process may set them, to try those too."""
        seeker = self._table.connection.seeker
        return m.Neighbours([*seeker.neighbours, *seeker.last_urls], seeker.owners.known)

    @neighbours.setter
    def neighbours(self, neighbours: m.Neighbours) -> None:
        seeker = self._table.connection.seeker
        seeker.neighbours = list(neighbours.urls)
        seeker.owners.add(neighbours.owners)

    async def open(self, selector: m.Selector, start: Start | Cursor) -> None:
        self._subscription = await self._receiver._open(
            self.inbox, selector, None, start, None, None
        )

    def withdraw(self) -> None:
        """End the subscription, and have a new `inbox` to `open`."""
        self._table.withdraw(self.inbox)
        self._subscription = None
        self.inbox = self._new_inbox(next(self._table.numbers), self._table.progressed)

    def cursor(self) -> str:
        assert self._subscription
        return self._subscription.cursor

    def save(self, positions: dict[int, int]) -> None:
        """Sources hold what follows these positions, as they do for a checkpoint."""
        self.inbox.saved = positions
        if self._subscription:
            self._table.note_saved(self.inbox)

    def check(self) -> None:
        """Raise what has ended the subscription, if anything has."""
        if self._subscription:
            consumer_of(self._subscription).check_error()

    def unreachable(self, timeout_s: float) -> NexusNotifyError:
        return self._table.connection.unreachable(timeout_s)

    async def close(self) -> None:
        await self._receiver.close()
