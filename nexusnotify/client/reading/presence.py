"""Turns news of sources into notifications of their coming and going."""

from collections.abc import Callable
from datetime import UTC, datetime

from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.unpacking import Item
from nexusnotify.log.cursor import Cursor
from nexusnotify.model import Notification
from nexusnotify.wire import messages as m

# Past this many unread changes, a source that comes and goes again is not reported at all.
_MAX_UNREAD = 100_000


class PresenceInbox(Inbox):
    is_plain = False

    def __init__(self, number: int, on_progress: Callable[[Inbox], None], event: str) -> None:
        super().__init__(number, on_progress)
        self._event = event
        self._present: dict[bytes, None] = {}
        self._changes = 0

    def cursor(self, withheld: object = ()) -> Cursor:
        return Cursor()  # presence has no past: a new subscription starts with who is there

    def source_gone(
        self, source: bytes, state: m.State, reason: str = "", *, is_sealed: bool = False
    ) -> None:
        self._change(source, "lost" if state is m.State.LOST else "left")
        self.drop_place(source)

    def add_terms(self, source: bytes, listing: m.Listing) -> None:
        self._change(source, "appeared" if listing.listed else "left")

    def _change(self, source: bytes, kind: str) -> None:
        if (kind == "appeared") == (source in self._present):
            return
        if kind != "appeared":
            del self._present[source]
        elif len(self._queue) < _MAX_UNREAD:
            self._present[source] = None
        else:
            return
        self._changes += 1
        change = Notification(
            self._event,
            {"kind": kind},
            key=source.hex(),
            time=datetime.now(UTC),
            source=source.hex(),
            source_name=self.arrived[source].name,
            seq=self._changes,
        )
        self.enqueue(Item(b"", [change], 0))
