"""A node within another, at the same addresses, that serves a copy of a journal."""

import asyncio
from dataclasses import replace
from functools import partial

from nexusnotify.environment import Environment
from nexusnotify.folder import Folder
from nexusnotify.log.disk.store import Store
from nexusnotify.node.copies.holder import Holder
from nexusnotify.node.copies.rivals import Rivals
from nexusnotify.node.core import Core, close_all
from nexusnotify.node.storage import new_store
from nexusnotify.settings import NodeSettings
from nexusnotify.tasks import Tasks
from nexusnotify.wire.messages import KEY_BYTES
from nexusnotify.wire.node_ids import run_id
from nexusnotify.wire.value_batches import batches_of
from nexusnotify_overlay.ports import ID_BYTES


class StandIn(Core):
    """Its id begins as that of the journal's own node does, so readers keep their positions."""

    def __init__(
        self, host: Core, settings: NodeSettings, environment: Environment, store: Store
    ) -> None:
        chance = environment.rng.randbytes(ID_BYTES - KEY_BYTES)
        node_id = run_id(store.key, host.me.id[:KEY_BYTES], chance)
        super().__init__(node_id, settings, environment, host.acceptor.for_guest(node_id), store)
        self.store, self._host, self._tasks = store, host, Tasks()
        assert self.disk and host.disk
        self.disk.served_by = host.disk.holder
        self._tasks.spawn(self._join_host())

    @property
    def id(self) -> bytes:
        return self.me.id

    @property
    def yields_to(self) -> bytes:
        return self.disk.yields_to if self.disk else b""

    async def stop(self, *, is_done: bool = False) -> None:
        try:
            await self._tasks.stop()
            if is_done:
                self._leave(None)
            if not self._host.acceptor.is_shut:  # else it stops with its host, as in a crash
                await self.register.close()
                await close_all([session.channel for session in self.peers.sessions])
        finally:
            await self.abort()
            self._host.acceptor.guests.pop(self.me.id, None)

    async def _join_host(self) -> None:
        await self.join()
        while not await self.register.introduce(self._host.me):
            await asyncio.sleep(self.settings.heartbeat)


def keep_copies(host: Core, environment: Environment) -> None:
    """Have a node with a disk take other nodes' copies, and serve them when those are gone."""
    if host.disk:
        parts = partial(_stand_in, host, environment), partial(_take_values, host)
        rivals = Rivals(host.peers, host.register.peers, host.settings.lease)
        host.disk.holder = Holder(host.disk.store, host.peers, environment, rivals, *parts)


async def _stand_in(
    host: Core, environment: Environment, folder: Folder, time: float
) -> StandIn | None:
    """None if the copy is empty. The `time` is by the journal's clock, and not by this host's."""
    settings = replace(host.settings, join=(), discovery=False, copies=max(2, host.settings.copies))
    store = new_store(folder, settings)
    store.is_copy = True
    if not await store.open(settings.cluster, environment.rng, time):
        return None
    return StandIn(host, settings, environment, store)


async def _take_values(host: Core, copy: Store) -> None:
    journal, latest = host.journal, copy.catalog.latest
    shared = [one for one in latest.snapshot() if not one.is_local]
    for source, batch in batches_of(shared, copy.offset_s):
        journal.recorder.inherit(journal.next_position(), source, batch)
    host.stored_events.retain(latest.events)
    await journal.synced()
