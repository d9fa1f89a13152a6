"""A replica's account of one node: the names that it holds there, and its uncollected news."""

import itertools
from collections import deque
from collections.abc import Iterator

from nexusnotify_overlay.ids import fingerprint, key_of
from nexusnotify_overlay.limits import weight
from nexusnotify_overlay.ports import Contact
from nexusnotify_overlay.tasks import Signal


class Holdings:
    """One tenant's names of one kind, each with the length of its value."""

    __slots__ = ("current", "digest", "leftovers", "weight")

    def __init__(self) -> None:
        self.current: dict[str, int] = {}
        # From earlier sessions. Served until the tenant has had its chance to send them again.
        self.leftovers: dict[str, int] = {}
        self.digest = 0
        self.weight = 0

    def add(self, name: str, value_bytes: int = 0) -> None:
        previous = self.current.get(name)
        if previous is None:
            previous = self.leftovers.pop(name, None)
            self.digest ^= fingerprint(key_of(name))
        self.current[name] = value_bytes
        self.weight += value_bytes + (weight(name) if previous is None else -previous)

    def discard(self, name: str) -> bool:
        """Return whether the name was held."""
        value_bytes = self.current.pop(name, None)
        if value_bytes is not None:
            self.digest ^= fingerprint(key_of(name))
        elif (value_bytes := self.leftovers.pop(name, None)) is None:
            return False
        self.weight -= weight(name) + value_bytes
        return True

    def retire(self) -> None:
        if self.leftovers:
            self.leftovers.update(self.current)
        else:
            self.leftovers = self.current
        self.current = {}
        self.digest = 0

    def some_leftovers(self, count: int) -> list[str]:
        return list(itertools.islice(self.leftovers, count))


class Tenant:
    def __init__(self, contact: Contact) -> None:
        self.contact = contact
        self.contact_bytes = 64 + sum(4 * len(url) + 4 for url in contact.urls)
        self.records = Holdings()
        self.watches = Holdings()
        self.session = -1
        # None once the lease has lapsed or been given up.
        self.next_sequence: int | None = None
        self.expires_at = 0.0
        self.sweeping = False
        self.wake = Signal()
        # Answers still owed to its puts and watches: a name, a node, and whether as a watcher.
        # They are produced on demand, since one request can call for many messages of them.
        self.owed: deque[Iterator[tuple[str, Tenant, bool]]] = deque()
        # Changes under the names it watches, by name and owner. True: the record only moved.
        self.changes: dict[tuple[str, Tenant], bool] = {}
        self.nudged = False

    @property
    def weight(self) -> int:
        return self.records.weight + self.watches.weight

    @property
    def has_leftovers(self) -> bool:
        return bool(self.records.leftovers or self.watches.leftovers)

    def begin(self, session: int) -> None:
        self._retire()
        self.session = session
        self.next_sequence = 0
        self.sweeping = False

    def sweep(self) -> None:
        self.sweeping = True
        self.wake.set()

    def leave(self) -> None:
        """Its watches stay until the lease lapses: they stand for receivers that are moving."""
        self.records.retire()
        self.next_sequence = None
        self.sweep()

    def end(self) -> None:
        self._retire()
        self.next_sequence = None
        self.sweep()

    def _retire(self) -> None:
        self.records.retire()
        self.watches.retire()
        self.owed.clear()
        self.changes.clear()
