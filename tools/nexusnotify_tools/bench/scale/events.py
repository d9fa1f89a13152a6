"""Many events: how long advertising takes, and what keeping them costs."""

import asyncio
from time import perf_counter

from nexusnotify_tools.bench.scale.finding import MB, Finding, under
from nexusnotify_tools.bench.scale.script import Client, Script
from nexusnotify_tools.bench.scale.stage import Stage, staged

_REPLICAS = 5
_SAMPLE = 1000
_GIVE_UP_S = 120
_POLL_S = 0.25


async def events(nodes: int = 6, count: int = 100_000, idle_s: float = 30) -> list[Finding]:
    names = [f"thing/{n}" for n in range(count)]
    sources = [Client(node, names[node::nodes]) for node in range(nodes)]
    # Each node asks for some events of the next, by their exact ids.
    samples = [one.names[:: max(1, count // _SAMPLE)] for one in sources]
    script = Script(
        sources,
        [Client(node - 1, sample) for node, sample in enumerate(samples)],
        [(node, event) for node, sample in enumerate(samples) for event in sample],
    )
    records = count * min(nodes, _REPLICAS)
    async with staged(script, nodes) as stage:
        empty_bytes = sum(stage.resident_bytes())
        start = perf_counter()
        await stage.advertise()
        while (stored := await _stored(stage)) < records and perf_counter() < start + _GIVE_UP_S:
            await asyncio.sleep(_POLL_S)
        await stage.subscribe()
        outcome = await stage.play()
        seconds = (perf_counter() if outcome.missing else outcome.ended_at) - start
        await stage.close_receivers()
        share = await _busiest_share(stage, idle_s)
        resident_bytes = stage.resident_bytes()
        stored = min(stored, await _stored(stage))
    return [
        under("events", "advertised and found", seconds, "s", 20),
        Finding("events", "stored", stored, "records", f"all {records:,}", stored >= records),
        *outcome.findings("events"),
        under("events", "busiest idle node", share * 100, "% of a core", 3),
        Finding("events", "largest node", max(resident_bytes) / MB, "MB"),
        Finding("events", "memory per event", (sum(resident_bytes) - empty_bytes) / count, "bytes"),
    ]


async def _stored(stage: Stage) -> int:
    return sum(status["register"]["events"] for status in await stage.statuses())


async def _busiest_share(stage: Stage, seconds: float) -> float:
    start, before = perf_counter(), stage.processor_s()
    await asyncio.sleep(seconds)
    used_s = max(new - old for old, new in zip(before, stage.processor_s(), strict=True))
    return used_s / (perf_counter() - start)
