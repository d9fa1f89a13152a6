"""The queue from which the application reads what has been derived."""

from collections.abc import Iterable
from itertools import groupby

from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.unpacking import Item
from nexusnotify.log.cursor import Cursor
from nexusnotify.model import Gap, Notification
from nexusnotify.tasks import Signal


class ResultQueue(Inbox):
    """Each notification and gap has a size of one, so the inbox's totals count them."""

    def __init__(self) -> None:
        self.eased = Signal()
        super().__init__(0, lambda _: self.eased.notify())
        self._dropped = 0

    @property
    def handed(self) -> int:
        return self.taken_bytes - len(self.ready) - self._dropped

    @property
    def queued(self) -> int:
        return self.queued_bytes

    def put(self, items: Iterable[Notification | Gap]) -> None:
        if not self.open:
            return
        for _, group in groupby(items, type):
            run = list(group)
            if notifications := [one for one in run if isinstance(one, Notification)]:
                self.enqueue(Item(b"", notifications, 0, len(notifications)))
            for gap in (one for one in run if isinstance(one, Gap)):
                self.enqueue(Item(b"", gap, 0, 1))

    def cursor(self, withheld: object = ()) -> Cursor:
        return Cursor()

    def clear(self) -> None:
        self._dropped += len(self.take(len(self.ready)))
        super().clear()

    def _widen(self, gap: Gap) -> Gap:
        return gap  # the intake has joined them, and here each must count as one
