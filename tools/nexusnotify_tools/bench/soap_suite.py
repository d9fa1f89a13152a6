"""The SOAP cases, each beside a bare aiohttp echo of the same requests."""

import math
import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from nexusnotify.errors import NexusNotifyError
from nexusnotify.version import VERSION
from nexusnotify_tools.bench.children import python_module
from nexusnotify_tools.bench.suite import machine
from nexusnotify_tools.bench.systems import OURS, OVER_SOAP
from nexusnotify_tools.bench.systems.base import Servers
from nexusnotify_tools.bench.systems.soap import OverSoap, new_session, post
from nexusnotify_tools.bench.trial import run_trial
from nexusnotify_tools.bench.usage import Meter
from nexusnotify_tools.bench.workload import Workload

NODES = 2
USUAL_COUNT = 200_000


@dataclass(frozen=True)
class SoapResult:
    """One case over all runs. Rates and processor times are of notifications, not of requests."""

    system: str
    per_request: int
    sent: int
    lost: int
    faulty: int
    rates: list[float]
    median_rate: float
    processor_us: float  # of the busier node
    echo_rates: list[float]
    echo_median_rate: float
    echo_processor_us: float


@dataclass(frozen=True)
class SoapReport:
    size_bytes: int
    runs: int
    machine: str
    versions: dict[str, str]
    results: list[SoapResult]


async def run_soap_suite(
    *, size_bytes: int, count: int, runs: int, say: Callable[[str], None]
) -> SoapReport:
    import aiohttp

    results = []
    async with python_module(f"{__package__}.echo") as echo:
        if not (line := await echo.line()):
            raise NexusNotifyError("the echo server ended before it was ready")
        pid, url = line.split()
        for system in OVER_SOAP:
            say(f"{system.name}, {NODES}-node path")
            share = math.ceil(count * system.share)
            results.append(await _measure(system, share, size_bytes, runs, url, int(pid)))
    versions = {OURS.name: VERSION, "aiohttp": aiohttp.__version__}
    return SoapReport(size_bytes, runs, machine(), versions, results)


async def _measure(
    system: OverSoap, count: int, size_bytes: int, runs: int, echo_url: str, echo_pid: int
) -> SoapResult:
    per_request = min(system.per_request(size_bytes), count)
    requests = math.ceil(count / per_request)
    body = system.body("bench/01234567", [os.urandom(size_bytes)] * per_request)
    trials, echo_rates = [], []
    async with system.cluster(NODES) as nodes:
        ours, echo = Meter(node.pid for node in nodes), Meter([echo_pid])
        servers, workload = Servers(system.urls(nodes)), Workload(size_bytes, count=count)
        for _ in range(runs):
            trials.append(await run_trial(system, servers, workload))
            echo_rates.append(requests * per_request / await _echoing_s(echo_url, body, requests))
        sent, rates = runs * count, [trial.rate for trial in trials]
        return SoapResult(
            system=system.name,
            per_request=per_request,
            sent=sent,
            lost=sent - sum(trial.received for trial in trials),
            faulty=sum(trial.faulty for trial in trials),
            rates=rates,
            median_rate=statistics.median(rates),
            processor_us=max(node.processor_s for node in ours.each()) / sent * 1e6,
            echo_rates=echo_rates,
            echo_median_rate=statistics.median(echo_rates),
            echo_processor_us=echo.total().processor_s / (runs * requests * per_request) * 1e6,
        )


async def _echoing_s(url: str, body: bytes, requests: int) -> float:
    async with new_session() as session:
        await post(session, url, b"")  # connects, and is not counted
        began = perf_counter()
        for _ in range(requests):
            await post(session, url, body)
        return perf_counter() - began
