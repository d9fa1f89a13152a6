"""One workload, from a new source process to a new receiver process."""

import asyncio
import json
import secrets
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from typing import Any

from nexusnotify.errors import NexusNotifyError, Timeout
from nexusnotify_tools.bench import worker
from nexusnotify_tools.bench.children import Child, python_module
from nexusnotify_tools.bench.systems.base import Servers, System
from nexusnotify_tools.bench.tally import Arrivals
from nexusnotify_tools.bench.usage import Meter, Usage
from nexusnotify_tools.bench.workload import Workload

_WARM_UP_SHARE = 0.05  # of a paced trial, which is counted but not timed


@dataclass(frozen=True)
class Delivery:
    """The outcome of one trial."""

    sent: int
    received: int
    faulty: int
    seconds: float  # from sending the first to receiving the last
    delays_s: list[float]
    usage: dict[str, Usage]  # of the source, the servers if they are ours to see, and the receiver
    subscription_bytes: float | None = None

    @property
    def rate(self) -> float:
        return self.received / self.seconds if self.received else 0


async def run_trial(system: System, servers: Servers, workload: Workload) -> Delivery:
    """The source uses the first server, and the receiver the last."""
    event = f"bench/{secrets.token_hex(4)}"  # the cluster may be in use, even by another benchmark
    the_source, the_receiver = f"the {system.name} source", f"the {system.name} receiver"

    def start(role: worker.Role, url: str) -> AbstractAsyncContextManager[Child]:
        job = json.dumps(asdict(worker.Job(role, system.name, url, event, workload)))
        return python_module(worker.__name__, job, variables=servers.variables)

    async with start("receiver", servers.urls[-1]) as receiver:
        await _answer(receiver, the_receiver)
        async with start("source", servers.urls[0]) as source:
            await _answer(source, the_source)
            pids = {"source": [source.pid], "servers": servers.pids, "receiver": [receiver.pid]}
            meters = {role: Meter(group) for role, group in pids.items() if group}
            arrivals = Arrivals(**await _answer(receiver, the_receiver))
            try:
                sending = await asyncio.wait_for(_answer(source, the_source), worker.QUIET_S)
            except TimeoutError:
                raise Timeout(f"{the_source} is stuck; {arrivals.received:,} arrived") from None
            return Delivery(
                sent=sending["sent"],
                received=arrivals.received,
                faulty=arrivals.faulty,
                seconds=arrivals.ended - sending["began"],
                delays_s=arrivals.delays_s[int(len(arrivals.delays_s) * _WARM_UP_SHARE) :],
                usage={role: meter.total() for role, meter in meters.items()},
                subscription_bytes=servers.subscription_bytes,
            )


async def _answer(child: Child, who: str) -> dict[str, Any]:
    line = await child.line()
    answer: dict[str, Any] = json.loads(line) if line else {"error": "its process ended"}
    if "error" in answer:
        raise NexusNotifyError(f"{who} failed: {answer['error']}")
    return answer
