"""Which cases are measured, and in what order."""

import os
import platform
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib.util import find_spec

from nexusnotify.client.inspection import node_status
from nexusnotify_tools.bench.idle import idle_nodes
from nexusnotify_tools.bench.results import Report, Result
from nexusnotify_tools.bench.systems import OURS, OURS_WITH_TLS, PEERS
from nexusnotify_tools.bench.systems.base import System
from nexusnotify_tools.bench.tally import Delivery
from nexusnotify_tools.bench.trial import run_trial
from nexusnotify_tools.bench.workload import Workload

NODE_COUNTS = (1, 2)
PACED_RATE = 1000  # a second; a paced trial lasts one second
_RATIOS = {(OURS_WITH_TLS.name, OURS.name), *((OURS.name, peer.name) for peer in PEERS)}


@dataclass
class _Case:
    system: System
    nodes: int
    urls: Sequence[str] = ()  # none: it starts its own servers, afresh for each run
    paced: list[Delivery] = field(default_factory=list)
    flat_out: list[Delivery] = field(default_factory=list)

    async def run(self, count: int, size_bytes: int) -> None:
        servers = nullcontext(self.urls) if self.urls else self.system.servers(self.nodes)
        variables = {} if self.urls else self.system.variables()
        async with servers as urls:
            # Latency first, while the servers have no burst to clear up after.
            paced = Workload(min(count, PACED_RATE), size_bytes, 1 / PACED_RATE)
            self.paced.append(await run_trial(self.system, urls, paced, variables))
            flat_out = Workload(count, size_bytes)
            self.flat_out.append(await run_trial(self.system, urls, flat_out, variables))


async def run_suite(
    *, size_bytes: int, count: int, runs: int, urls: Sequence[str], say: Callable[[str], None]
) -> Report:
    """Measure the cluster at `urls`, or with none, local clusters of every installed system."""
    skipped = {} if urls else {peer.name: why for peer in PEERS if (why := peer.missing())}
    for name, remedies in skipped.items():
        say(f"Skipping {name}: {'; '.join(remedies)}")
    if urls:
        statuses = [await node_status(url) for url in urls]
        versions = {OURS.name: ", ".join(sorted({status["version"] for status in statuses}))}
        ours = OURS_WITH_TLS if statuses[0]["secure"] else OURS
        cases = [_Case(ours, len({status["id"] for status in statuses}), urls)]
    else:
        peers = [peer for peer in PEERS if peer.name not in skipped]
        versions = {system.name: await system.version() for system in (OURS, *peers)}
        systems = (OURS, OURS_WITH_TLS, *peers)
        cases = [_Case(system, nodes) for nodes in NODE_COUNTS for system in systems]

    async with nullcontext() if urls else idle_nodes() as idle_cost:
        for run in range(1, runs + 1):
            # Taking turns, in alternating order, spreads the machine's drift over all systems.
            for case in cases if run % 2 else reversed(cases):
                say(f"run {run} of {runs}: {case.system.name}, {case.nodes}-node path")
                await case.run(count, size_bytes)
        idle = idle_cost() if idle_cost else None
    return Report(size_bytes, count, runs, machine(), versions, _results(cases), idle, skipped)


def _results(cases: Sequence[_Case]) -> list[Result]:
    results = [Result.of(c.system.name, c.nodes, c.paced, c.flat_out) for c in cases]
    for result in results:
        for other in results:
            compared = (result.system, other.system) in _RATIOS and result.nodes == other.nodes
            if compared and other.median_rate:
                result.ratio_to[other.system] = result.median_rate / other.median_rate
    return results


def machine() -> str:
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, {'uvloop' if find_spec('uvloop') else 'asyncio'}"
    )
