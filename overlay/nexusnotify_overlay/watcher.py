"""The owners of the names that this node watches: the union of what their replicas report."""

import asyncio
import functools
from collections import deque
from collections.abc import Callable

from msgspec import Struct

from nexusnotify_overlay.lease import Claim, Lease
from nexusnotify_overlay.messages import News, Record
from nexusnotify_overlay.roster import Roster
from nexusnotify_overlay.tasks import Tasks, now, report


class Sighting(Struct, gc=False):
    """One owner's record, and the replicas that say they hold it."""

    record: Record
    # The leases' sessions: the collector cannot see a cycle through this object.
    holders: tuple[int, ...] = ()
    # A replica has said, since the last report, that the record was removed or has lapsed.
    denied: bool = False
    kept_until: float = 0.0


class Watch(Claim):
    __slots__ = ()


@functools.lru_cache(maxsize=1024)
def _shared(holders: tuple[int, ...]) -> tuple[int, ...]:
    """One tuple for the many sightings that have the same holders."""
    return holders


class Watcher:
    """An owner goes when no replica reports it and one has denied it.

    If it is only out of sight, because its replicas were lost or it moved to others before or
    after the watch did, it is kept for one lease: by then it would be reported again.
    """

    def __init__(self, tasks: Tasks, lease_s: float, on_owners: Callable[[str], None]) -> None:
        self._tasks = tasks
        self._lease_s = lease_s
        self._on_owners = on_owners
        self.watches: dict[str, Watch] = {}
        self._sightings: Roster[Sighting] = Roster(lambda sighting: sighting.record.owner.id)
        self._out_of_sight: deque[tuple[float, Watch, Sighting]] = deque()

    def owners(self, name: str) -> list[Record]:
        return [sighting.record for sighting in self._sightings.under(name)]

    def drop(self, name: str) -> Watch | None:
        self._sightings.forget(name)
        return self.watches.pop(name, None)

    def take_news(self, lease: Lease, all_news: list[News]) -> None:
        changed: dict[Watch, None] = {}
        for news in all_news:
            for name, value, version in news.records:
                watch = self._watch_at(lease, name)
                if watch and self._see(watch, lease, Record(news.node, value, version)):
                    changed[watch] = None
            for names, denied in ((news.moved, False), (news.removed, True)):
                for name in names:
                    watch = self._watch_at(lease, name)
                    if watch and (sighting := self._sightings.get(name, news.node.id)):
                        sighting.denied |= denied
                        if self._lose_sight(watch, lease, sighting):
                            changed[watch] = None
        for watch in changed:
            self._notify(watch)

    def released(self, watch: Watch, lease: Lease) -> None:
        if self.watches.get(watch.name) is not watch:  # `on_owners` has just dropped it
            return
        held = [one for one in self._sightings.under(watch.name) if lease.session in one.holders]
        gone = [sighting for sighting in held if self._lose_sight(watch, lease, sighting)]
        if gone:
            self._notify(watch)

    def _watch_at(self, lease: Lease, name: str) -> Watch | None:
        # News may have been on its way when the watch moved, or was dropped and made again.
        watch = self.watches.get(name)
        return watch if watch and lease.has_sent(watch) else None

    def _see(self, watch: Watch, lease: Lease, record: Record) -> bool:
        """Return whether the owners changed."""
        sighting = self._sightings.get(watch.name, record.owner.id)
        changed = sighting is None
        if sighting is None:
            sighting = Sighting(record)
            self._sightings.put(watch.name, sighting)
        elif record.version > sighting.record.version:
            changed = record.value != sighting.record.value
            sighting.record = record
        if lease.session not in sighting.holders:
            sighting.holders = _shared((*sighting.holders, lease.session))
            sighting.denied = False
        return changed

    def _lose_sight(self, watch: Watch, lease: Lease, sighting: Sighting) -> bool:
        """Return whether the owners changed."""
        was_in_sight = bool(sighting.holders)
        sighting.holders = _shared(tuple([one for one in sighting.holders if one != lease.session]))
        if sighting.holders:
            return False
        if sighting.denied:
            self._sightings.remove(watch.name, sighting.record.owner.id)
            return True
        if was_in_sight:
            if not self._out_of_sight:
                self._tasks.spawn(self._expire())
            sighting.kept_until = now() + self._lease_s
            self._out_of_sight.append((sighting.kept_until, watch, sighting))
        return False

    async def _expire(self) -> None:
        while self._out_of_sight:
            kept_until, watch, sighting = self._out_of_sight[0]
            await asyncio.sleep(kept_until - now())
            owner_id = sighting.record.owner.id
            unseen = not sighting.holders and sighting.kept_until == kept_until
            if unseen and self._sightings.get(watch.name, owner_id) is sighting:
                self._sightings.remove(watch.name, owner_id)
                self._notify(watch)
            self._out_of_sight.popleft()

    def _notify(self, watch: Watch) -> None:
        if self.watches.get(watch.name) is watch and not self._tasks.closed:
            try:
                self._on_owners(watch.name)
            except Exception as error:  # the lease that brought the news must go on
                report("on_owners failed", error)
