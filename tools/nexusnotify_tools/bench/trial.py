"""One workload, from a new source process to a new receiver process."""

import asyncio
import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict
from typing import Any

from nexusnotify.errors import NexusNotifyError, Timeout
from nexusnotify_tools.bench import worker
from nexusnotify_tools.bench.children import Child, python_module
from nexusnotify_tools.bench.systems.base import System
from nexusnotify_tools.bench.tally import Delivery
from nexusnotify_tools.bench.workload import Workload


async def run_trial(
    system: System, urls: Sequence[str], workload: Workload, variables: Mapping[str, str]
) -> Delivery:
    """The source uses the first URL, and the receiver the last. Both get the variables."""
    event = f"bench/{secrets.token_hex(4)}"  # the cluster may be in use, even by another benchmark
    the_source, the_receiver = f"the {system.name} source", f"the {system.name} receiver"

    def start(role: worker.Role, url: str) -> AbstractAsyncContextManager[Child]:
        job = worker.Job(role, system.name, url, event, workload)
        return python_module(worker.__name__, json.dumps(asdict(job)), variables=variables)

    async with start("receiver", urls[-1]) as receiver:
        await _answer(receiver, the_receiver)
        async with start("source", urls[0]) as source:
            delivery = Delivery(**await _answer(receiver, the_receiver))
            try:
                await asyncio.wait_for(_answer(source, the_source), worker.QUIET_S)
            except TimeoutError:
                raise Timeout(
                    f"{the_source} is stuck; {delivery.received:,} of {delivery.sent:,} arrived"
                ) from None
    return delivery


async def _answer(child: Child, who: str) -> dict[str, Any]:
    line = await child.line()
    answer: dict[str, Any] = json.loads(line) if line else {"error": "its process ended"}
    if "error" in answer:
        raise NexusNotifyError(f"{who} failed: {answer['error']}")
    return answer
