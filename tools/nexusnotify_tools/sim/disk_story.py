"""A story whose nodes have disks, and in which things befall those too."""

import asyncio
import contextlib
from typing import Any

from nexusnotify.limits import KIB, MIB
from nexusnotify_tools.checker.outages import FAILOVER_S
from nexusnotify_tools.sim.faults import Trouble
from nexusnotify_tools.sim.story import Story

_MIXED_SHARE = 0.25
_COPIES_SHARE = 0.45
_NODE_COUNTS = (1, 2, 2, 2, 3, 3, 3, 4, 5)


class DiskStory(Story):
    """Any episode may be followed by one for the disks. At most one folder is ever deleted."""

    _large_buffer_bytes = 512 * KIB
    _has_wiped = False

    async def _start_nodes(self, count: int, **settings: Any) -> None:
        rng, world = self._rng, self._world
        count = min(count, rng.choice(_NODE_COUNTS))
        disks = [f"n{number + 1}" for number in range(count)]
        if rng.random() < _MIXED_SHARE:
            disks = sorted(rng.sample(disks, rng.randint(1, count)))
        for name in disks:
            world.drive(name).latency_s = rng.choice((0.0002, 0.002, 0.02))
        await world.start_nodes(
            count,
            disks,
            copies=2 if len(disks) > 1 and rng.random() < _COPIES_SHARE else 1,
            disk_bytes=rng.choice((MIB, 2048 * MIB)),
            **settings,
        )

    async def _gentle_episode(self) -> None:
        if self._rng.random() < 0.6:
            await super()._gentle_episode()
        if trouble := await self._disk_episode():
            await self._pause(self._rng.choice((1, self._hold_s, 2 * self._lease_s)))
            trouble.heal()
            await asyncio.sleep(self._heartbeat_s + FAILOVER_S)

    async def _rough_episode(self) -> None:
        if self._rng.random() < 0.5:
            await super()._rough_episode()
        elif trouble := await self._disk_episode():
            asyncio.get_running_loop().call_later(self._duration(1.5 * self._lease_s), trouble.heal)
            await self._pause(self._heartbeat_s)

    async def _disk_episode(self) -> Trouble | None:
        self._change_cast()
        node = self._node_in_use()
        await self._lead_in(node)
        if node not in self._world.cluster.disks:
            return None
        for writer in self._writers():
            writer.publish(self._rng.choice((1, 3, 8)))
            writer.flush()
            writer.publish(self._rng.choice((0, 1, 3)))
        await self._until_it_writes(node)
        trouble = self._disk_fault(node) if node in self._running() else None
        await self._follow_up()
        return trouble

    async def _until_it_writes(self, node: str) -> None:
        """So that the fault strikes in the middle of that, or just after it."""
        folders, began = self._world.processes[node].folders, asyncio.Event()
        folders.on_work = began.set
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.3):
                for _ in range(self._rng.randint(1, 3)):
                    await began.wait()
                    began.clear()
        await asyncio.sleep(
            self._rng.choice((0, 0, 1, 4)) * self._duration(folders.drive.latency_s)
        )

    def _disk_fault(self, node: str) -> Trouble | None:
        rng, faults = self._rng, self._faults
        match rng.randrange(10):
            case 0:
                return faults.kill(node)
            case 1 | 2 | 3:
                cuts = [faults.kill(one, silently=True) for one in self._running()]
                rng.shuffle(cuts)
                return _together(cuts)
            case 4:
                return faults.fill(node, rng.choice((0, 100, 10 * KIB)))
            case 5:
                return faults.fail(node, rng.choice((0.3, 0.5, 1.0)))
            case 6:
                faults.flip(node)
                return faults.kill(node) if rng.random() < 0.7 else None
            case 7 | 8 if not self._has_wiped:
                self._has_wiped = True
                return faults.wipe(node)
        return faults.kill(node, silently=True)

    def _running(self) -> list[str]:
        world = self._world
        return [name for name, one in world.nodes.items() if world.is_up(name) and not one._closed]


def _together(troubles: list[Trouble]) -> Trouble:
    def heal() -> None:
        for trouble in troubles:
            trouble.heal()

    return Trouble(heal)
