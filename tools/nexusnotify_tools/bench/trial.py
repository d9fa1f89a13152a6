"""One workload, from a new source process to a new receiver process."""

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from time import perf_counter

from nexusnotify.errors import Timeout
from nexusnotify_tools.bench.systems.base import PATIENCE_S, Servers, System
from nexusnotify_tools.bench.tally import Arrivals, Inbox
from nexusnotify_tools.bench.usage import Meter, Usage
from nexusnotify_tools.bench.workers import worker
from nexusnotify_tools.bench.workload import Supply, Workload

# After this long without an arrival the rest count as lost. It is well above the default `hold`.
_QUIET_S = 15
_STUCK_S = 120  # for a source, which may first have a large file to read
_CHECK_EVERY_S = 0.05
_WARM_UP_SHARE = 0.05  # of a paced trial, which is counted but not timed


@dataclass(frozen=True)
class Delivery:
    """The outcome of one trial."""

    count: int  # what the rate is of: each subscription's copy of each message
    seconds: float  # from sending the first to receiving the last
    owed: int = 0
    received: int = 0
    faulty: int = 0
    delays_s: Sequence[float] = ()
    usage: Mapping[str, Usage] = field(default_factory=dict)  # by role

    @property
    def rate(self) -> float:
        share = self.received / self.owed if self.owed else 1
        return share and self.count * share / self.seconds


class Source:
    async def send(
        self, system: System, url: str, workload: Workload, pids: Mapping[str, Sequence[int]]
    ) -> tuple[int, float, float, dict[str, Meter]]:
        """Return how many it sent, when it began and was confirmed, and meters for that time."""
        meters: dict[str, Meter] = {}
        supply = Supply(workload, lambda: meters.update({r: Meter(p) for r, p in pids.items()}))
        await system.send(url, supply)
        return supply.sent, supply.began, supply.confirmed, meters


class Receiver:
    async def subscribe(self, system: System, url: str, workload: Workload) -> None:
        loop = asyncio.get_running_loop()
        ready = loop.create_future()

        def tell() -> None:
            loop.call_soon_threadsafe(ready.set_result, None)

        self._inbox = Inbox(workload, tell)
        self._receiving = asyncio.create_task(system.receive(url, self._inbox))
        either = [ready, self._receiving]
        await asyncio.wait(either, timeout=4 * PATIENCE_S, return_when=asyncio.FIRST_COMPLETED)
        self._check()
        if not ready.done():
            raise Timeout(f"{system.name} did not subscribe within {4 * PATIENCE_S} s")

    async def last_arrival(self) -> float:
        return self._inbox.ended

    async def wait(self, sent: int) -> None:
        # Polled, so that no system pays for a timer or a test on every message.
        inbox, began = self._inbox, perf_counter()
        while not inbox.has_all(sent) and perf_counter() - max(began, inbox.ended) < _QUIET_S:
            self._check()
            await asyncio.sleep(_CHECK_EVERY_S)
        await asyncio.sleep(_CHECK_EVERY_S)  # for a repeat of the last ones

    async def judge(self, sent: int) -> Arrivals:
        return self._inbox.arrivals(sent)

    def _check(self) -> None:
        if self._receiving.done():
            self._receiving.result()


async def run_trial(system: System, servers: Servers, workload: Workload) -> Delivery:
    """The source uses the first server, and the receiver the last."""
    # The cluster may be in use, even by another benchmark.
    workload = replace(workload, prefix=f"bench/{secrets.token_hex(4)}")
    async with AsyncExitStack() as running:
        enter, variables = running.enter_async_context, servers.variables
        starting = asyncio.create_task(enter(worker(Source, variables, usual_gc=True)))
        try:
            receiver = await enter(worker(Receiver, variables, usual_gc=True))
            await receiver.call(Receiver.subscribe, system, servers.urls[-1], workload)
        finally:
            source = await starting
        roles = {"source": [source.pid], "servers": servers.pids, "receiver": [receiver.pid]}
        pids = {role: roles[role] for role in system.metered if roles[role]}
        sending = asyncio.create_task(
            source.call(Source.send, system, servers.urls[0], workload, pids)
        )
        running.push_async_callback(asyncio.wait, [sending])
        running.callback(sending.cancel)
        while not (await asyncio.wait([sending], timeout=_STUCK_S))[0]:
            if perf_counter() - await receiver.call(Receiver.last_arrival) > _STUCK_S:
                raise Timeout(f"the {system.name} source has sent nothing for {_STUCK_S} s")
        sent, began, confirmed, meters = sending.result()
        await receiver.call(Receiver.wait, sent)
        usage = {role: meter.total() for role, meter in meters.items()}
        got = await receiver.call(Receiver.judge, sent)
    delays_s = got.delays_s[int(len(got.delays_s) * _WARM_UP_SHARE) :]
    count, seconds = sent * (workload.wildcards or 1), max(got.ended, confirmed) - began
    return Delivery(count, seconds, got.owed, got.received, got.faulty, delays_s, usage)
