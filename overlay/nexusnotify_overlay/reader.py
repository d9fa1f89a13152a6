"""One-off questions to the register, which leave nothing behind on the replicas."""

import asyncio
from collections.abc import Sequence

from nexusnotify_overlay.calls import Calls
from nexusnotify_overlay.ids import key_of
from nexusnotify_overlay.limits import BATCH_ITEMS
from nexusnotify_overlay.messages import Page, Read, Record
from nexusnotify_overlay.ports import Contact
from nexusnotify_overlay.regions import Regions
from nexusnotify_overlay.replica import Replica
from nexusnotify_overlay.tasks import Tasks, now, result_within

READ_ATTEMPTS = 4


class RegisterReader:
    def __init__(
        self, me: Contact, regions: Regions, replica: Replica, calls: Calls, tasks: Tasks
    ) -> None:
        self._me = me
        self._regions = regions
        self._replica = replica
        self._calls = calls
        self._tasks = tasks

    async def replicas(self, names: Sequence[str]) -> list[list[Contact]]:
        asked_at = now()
        found = []
        for name in names:
            key = key_of(name)
            found.append(self._regions.replicas(key, asked_at) or await self._regions.survey(key))
            if len(found) % BATCH_ITEMS == 0:
                await asyncio.sleep(0)
        return found

    async def read(self, name: str) -> list[Record]:
        union: dict[bytes, Record] = {}
        for attempt in range(READ_ATTEMPTS):
            [replicas] = await self.replicas([name])
            # If none answers in good time, wait until they do or are known to be lost.
            timeout_s = None if attempt else self._calls.patience_s
            reads = [self._tasks.spawn(self._read_from(peer, name, union)) for peer in replicas]
            if any(await asyncio.gather(*(result_within(read, timeout_s) for read in reads))):
                break
        return [union[owner_id] for owner_id in sorted(union)]

    async def _read_from(self, peer: Contact, name: str, union: dict[bytes, Record]) -> bool:
        """Add one replica's records to `union`, and return whether it gave them all."""
        read = Read(name)
        while True:
            if peer.id == self._me.id:
                page: Page | None = self._replica.read(read)
            else:
                page = await self._calls.ask(peer, read, Page)
            if page is None:
                return False
            for record in page.records:
                if record.version >= union.get(record.owner.id, record).version:
                    union[record.owner.id] = record
            if not (page.more and page.records and page.records[-1].owner.id > read.after):
                return True
            read = Read(name, after=page.records[-1].owner.id)
