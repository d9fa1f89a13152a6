"""Another node's feed of a journal, from the journal's own node or from a relay."""

from collections.abc import Callable, Iterable
from typing import Protocol

from nexusnotify.delivery.catch_up import PAGE_BYTES
from nexusnotify.delivery.scanning import Share, Step
from nexusnotify.delivery.traffic import Traffic
from nexusnotify.log.journal import Entry
from nexusnotify.selectors.router import Router
from nexusnotify.tasks import Later, now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch, Bytes

# How long a node may go without hearing that a filter has kept rows from it.
_MARK_DELAY_S = 0.25
_ITEM_BYTES = 200


class Readable(Protocol):
    id: int
    head: int

    def shared(self, entry: Entry) -> Batch | None:
        """The rows of an entry that may leave this node."""


class PeerFeed:
    """One position serves all of that node's interests. It is `live` while that is the head."""

    def __init__(
        self,
        channel: Channel,
        journal: Readable,
        entries_after: Callable[[int], Iterable[Entry]],
        traffic: Traffic,
        follow: int = 0,
    ) -> None:
        self.router: Router[int] = Router()
        self.live = True
        self.direct = True  # else a relay sends the rows, and this only knows what should arrive
        self.told = journal.head
        self._position = journal.head
        self._channel, self._journal, self._traffic = channel, journal, traffic
        self._entries_after = entries_after
        self._follow = follow
        self._owes_mark = False
        self._mark_later = Later(self.mark, _MARK_DELAY_S)
        self._share = Share(self.pump)

    @property
    def passed(self) -> int:
        """Up to here the journal has been filtered for this feed."""
        return self._journal.head if self.live else self._position

    def offer(self, entry: Entry) -> bool:
        """Take a new entry, before the head moves on. Return whether it may concern the node."""
        if self.live and self.direct and self._channel.link.congested:
            self.live, self._position = False, self._journal.head
        if not self.live:
            return True
        part = self._select(entry) if entry.batch else None
        if entry.batch and not part:
            return False
        if part and not part.count:
            self._owes_mark = True
            self._mark_later()
        elif self.direct:
            self._send(entry.position, [entry.item(now(), part)], [part] if part else [])
        self.told = entry.position
        return True

    def mark(self, *, always: bool = False) -> None:
        """Say how far the journal has got, although none of that was for the node."""
        if self.live and self.direct and (self._owes_mark or always):
            self._send(self._journal.head, [], [])

    def rewind(self, position: int) -> None:
        self.live, self.direct, self._position, self.told = False, True, position, position
        self.pump()

    def pump(self) -> None:
        """Send some of what it has missed."""
        deadline, channel = self._share.deadline(), self._channel
        while not (self.live or (self.direct and channel.link.congested)) and channel.open:
            self._send_page()
            if not self.live and now() >= deadline:
                self._share.go_on()
                return

    def _send_page(self) -> None:
        entries = self._entries_after(self._position) if self.direct else ()
        time, end, size_bytes, step = now(), self._journal.head, 0, Step()
        items: list[m.Item] = []
        parts: list[Batch] = []
        for entry in entries:
            # A hole comes first: its entry is at its end, so a page must not stop just before it.
            if entry.note and entry.note.kind is m.Kind.HOLE:
                end = entry.note.last
                hole = m.Note(m.Kind.HOLE, end, max(entry.note.after, self._position))
                items.append(m.Item(end, entry.source, note=hole))
                break
            if step.ends_before(entry, is_full=size_bytes >= PAGE_BYTES):
                end = entry.position - 1
                break
            part = self._select(entry) if entry.batch else None
            if entry.note or (part and part.count):
                items.append(entry.item(time, part))
                parts += [part] if part else []
                size_bytes += _ITEM_BYTES + (part.size if part else 0)
        if self.direct:
            self._send(end, items, parts)
        self._position = self.told = end
        self.live = end >= self._journal.head

    def stop(self) -> None:
        self._mark_later.cancel()
        self._share.cancel()

    def _select(self, entry: Entry) -> Batch | None:
        shared = self._journal.shared(entry)
        return shared and self.router.select(shared)

    def _send(self, position: int, items: list[m.Item], parts: list[Batch]) -> None:
        self._owes_mark = False
        bodies: list[Bytes] = [one.body for one in parts]
        self._channel.send_frame(
            m.Frame(self._journal.id, position, items, follow=self._follow), bodies
        )
        for part in parts:
            self._traffic.add(part.count, len(part.body))
