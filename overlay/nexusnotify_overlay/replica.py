"""The records and watches that this node stores for others, and for itself."""

import asyncio
import itertools
from collections.abc import Callable, Iterator

from nexusnotify_overlay.backlog import release_if_empty
from nexusnotify_overlay.limits import (
    BATCH_BYTES,
    BATCH_ITEMS,
    MAX_TENANT_BYTES,
    MAX_TENANTS,
    weight,
)
from nexusnotify_overlay.messages import News, Page, Read, Record, Sync, Synced
from nexusnotify_overlay.ports import Contact, MalformedError
from nexusnotify_overlay.roster import Roster
from nexusnotify_overlay.tasks import Tasks, now
from nexusnotify_overlay.tenant import Tenant


class Replica:
    """A watcher with news is nudged, and collects it in the answer to its next `Sync`.

    So everything a watcher learns from one replica comes in order, and news whose nudge was
    lost arrives with the next renewal.
    """

    def __init__(self, me: Contact, tasks: Tasks, nudge: Callable[[Contact], None]) -> None:
        self._me = me
        self._tasks = tasks
        self._send_nudge = nudge
        self._tenants: dict[bytes, Tenant] = {}
        self.records: Roster[Record] = Roster(lambda record: record.owner.id)
        self._watchers: Roster[bytes] = Roster(lambda node_id: node_id)

    def tenants(self) -> list[Contact]:
        return [tenant.contact for tenant in self._tenants.values() if tenant.weight]

    def counts(self) -> tuple[int, int]:
        """How many records and how many watches are stored."""
        tenants = self._tenants.values()
        return (
            sum(len(t.records.current) + len(t.records.leftovers) for t in tenants),
            sum(len(t.watches.current) + len(t.watches.leftovers) for t in tenants),
        )

    def sync(self, sender: Contact, sync: Sync) -> Synced:
        tenant = self._tenants.get(sender.id)
        if sync.sequence == 0 and (tenant is None or sync.session > tenant.session):
            tenant = tenant or self._admit(sender)
            tenant.begin(sync.session)
        if tenant is None or (sync.session, sync.sequence) != (
            tenant.session,
            tenant.next_sequence,
        ):
            return Synced(in_step=False)
        tenant.next_sequence = sync.sequence + 1
        tenant.expires_at = now() + sync.lease_s
        tenant.nudged = True  # it is about to be told
        self._apply(tenant, sync)
        digests = tenant.records.digest, tenant.watches.digest
        if digests != (sync.records_digest, sync.watches_digest):
            return Synced(in_step=False)
        if sync.complete and tenant.has_leftovers:
            tenant.sweep()
        news = self._collect(tenant)
        release_if_empty(tenant.changes)
        tenant.nudged = more = bool(tenant.owed or tenant.changes)
        return Synced(True, news, more, tenant.has_leftovers and not tenant.sweeping)

    def read(self, read: Read) -> Page:
        records = {record.owner.id: record for record in self.records.under(read.name)}
        page: list[Record] = []
        size = 0
        for owner_id in sorted(owner_id for owner_id in records if owner_id > read.after):
            if size >= BATCH_BYTES:
                return Page(page, more=True)
            page.append(records[owner_id])
            size += len(page[-1].value) + self._tenants[owner_id].contact_bytes
        return Page(page, more=False)

    def evict(self, node_id: bytes) -> None:
        if tenant := self._tenants.get(node_id):
            tenant.leave()

    def nudge_all(self) -> None:
        for tenant in self._tenants.values():
            if tenant.weight:
                self._nudge(tenant)

    def _admit(self, contact: Contact) -> Tenant:
        if len(self._tenants) >= MAX_TENANTS and contact.id != self._me.id:
            raise MalformedError(f"this replica serves {MAX_TENANTS} nodes, which is the limit")
        tenant = self._tenants[contact.id] = Tenant(contact)
        self._tasks.spawn(self._keep(tenant))
        return tenant

    def _apply(self, tenant: Tenant, sync: Sync) -> None:
        for name in sync.removed:
            self._drop_record(tenant, name, moved=False)
        for name in sync.moved:
            self._drop_record(tenant, name, moved=True)
        for name in sync.unwatched:
            self._drop_watch(tenant, name)
        if (sync.records or sync.watches) and tenant.weight > MAX_TENANT_BYTES:
            raise MalformedError(
                f"the sender stores {tenant.weight} bytes here; the limit is {MAX_TENANT_BYTES}"
            )
        owner = tenant.contact
        for name, value, version in sync.records:
            tenant.records.add(name, len(value))
            record = Record(owner, value, version)
            if self.records.get(name, owner.id) != record:
                self.records.put(name, record)
                self._announce(name, tenant, moved=False)
        for name in sync.watches:
            tenant.watches.add(name)
            self._watchers.put(name, owner.id)
        if sync.records or sync.watches:
            tenant.owed.append(self._answers(sync))

    def _drop_record(self, tenant: Tenant, name: str, *, moved: bool) -> None:
        if tenant.records.discard(name):
            self.records.remove(name, tenant.contact.id)
            self._announce(name, tenant, moved=moved)

    def _drop_watch(self, tenant: Tenant, name: str) -> None:
        if tenant.watches.discard(name):
            self._watchers.remove(name, tenant.contact.id)

    def _announce(self, name: str, owner: Tenant, *, moved: bool) -> None:
        for watcher_id in self._watchers.under(name):
            watcher = self._tenants[watcher_id]
            if name in watcher.watches.current:
                watcher.changes[name, owner] = moved
                self._nudge(watcher)

    def _nudge(self, tenant: Tenant) -> None:
        if not tenant.nudged and tenant.next_sequence is not None:
            tenant.nudged = True
            self._send_nudge(tenant.contact)

    def _answers(self, sync: Sync) -> Iterator[tuple[str, Tenant, bool]]:
        """The watchers of the names put, and the owners of the names watched."""
        for name, _, _ in sync.records:
            for watcher in [self._tenants[node_id] for node_id in self._watchers.under(name)]:
                yield name, watcher, True
        for name in sync.watches:
            for owner in [self._tenants[record.owner.id] for record in self.records.under(name)]:
                yield name, owner, False

    def _pending(self, tenant: Tenant) -> Iterator[tuple[str, Tenant, bool]]:
        """Hand out the tenant's news. What the caller does not take stays for the next time."""
        while tenant.owed:
            while item := next(tenant.owed[0], None):
                yield item
            tenant.owed.popleft()
        for name, owner in list(itertools.islice(tenant.changes, BATCH_ITEMS)):
            yield name, owner, False

    def _collect(self, tenant: Tenant) -> list[News]:
        by_node: dict[bytes, News] = {}
        size = 0
        for name, node, is_watcher in itertools.islice(self._pending(tenant), BATCH_ITEMS):
            news = by_node.get(node.contact.id)
            if news is None:
                news = by_node[node.contact.id] = News(node.contact)
                size += node.contact_bytes
            size += weight(name)
            if is_watcher:
                news.watches.append(name)
            else:
                moved = tenant.changes.pop((name, node), False)
                if record := self.records.get(name, node.contact.id):
                    news.records.append((name, record.value, record.version))
                    size += len(record.value)
                else:
                    (news.moved if moved else news.removed).append(name)
            if size >= BATCH_BYTES:
                break
        return list(by_node.values())

    async def _keep(self, tenant: Tenant) -> None:
        """End the tenant's lease when it lapses, and clear away its leftovers."""
        # This node's own lease must outlast a suspension of the process.
        lapses = tenant.contact.id != self._me.id
        while tenant.next_sequence is not None or tenant.weight:
            expires_at = tenant.expires_at
            woken = await tenant.wake.wait(expires_at - now() if lapses else None)
            if not woken and tenant.expires_at == expires_at:
                tenant.end()
            while tenant.sweeping and tenant.has_leftovers:
                for name in tenant.watches.some_leftovers(BATCH_ITEMS):
                    self._drop_watch(tenant, name)
                for name in tenant.records.some_leftovers(BATCH_ITEMS):
                    self._drop_record(tenant, name, moved=False)
                await asyncio.sleep(0)
        del self._tenants[tenant.contact.id]
