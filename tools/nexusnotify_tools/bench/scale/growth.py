"""What ten times as many events, subscriptions, sources or receivers cost."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import NamedTuple

from nexusnotify_tools.bench.scale.finding import Finding
from nexusnotify_tools.bench.scale.outcome import Outcome
from nexusnotify_tools.bench.scale.script import Client, Script
from nexusnotify_tools.bench.scale.stage import staged

USUAL = {"event": 5000, "subscription": 5000, "source": 200, "receiver": 200}
_FACTOR = 10
# Work that grows in step gives 10. The rest is for the noise of two single runs.
_MOST_RATIO = 12
_ROUNDS = 10


class Cost(NamedTuple):
    seconds: float
    processor_s: float
    memory_bytes: int
    outcome: Outcome


def _names(count: int) -> list[str]:
    return [f"thing/{n}" for n in range(count)]


def _events(count: int) -> Script:
    names = _names(count)
    return Script([Client(0, names)], [Client(1, ["thing/*"])], [(0, name) for name in names])


def _subscriptions(count: int) -> Script:
    names = _names(count)
    return Script([Client(0, names)], [Client(1, names)], [(0, name) for name in names])


def _sources(count: int) -> Script:
    names = _names(count)
    sources = [Client(0, [name]) for name in names]
    return Script(sources, [Client(1, ["thing/*"])], list(enumerate(names)) * _ROUNDS)


def _receivers(count: int) -> Script:
    names = _names(1)
    return Script([Client(0, names)], [Client(1, names)] * count, [(0, names[0])] * _ROUNDS)


_SCRIPTS: dict[str, Callable[[int], Script]] = {
    "event": _events,
    "subscription": _subscriptions,
    "source": _sources,
    "receiver": _receivers,
}


async def growth(usual: Mapping[str, int] = USUAL) -> list[Finding]:
    findings = []
    total = Outcome()
    for kind, count in usual.items():
        small = await _cost(_SCRIPTS[kind](count))
        large = await _cost(_SCRIPTS[kind](count * _FACTOR))
        step = f"{count:,} to {count * _FACTOR:,} {kind}s"
        each_bytes = large.memory_bytes / (count * _FACTOR)
        each_us = large.processor_s / (count * _FACTOR) * 1e6
        findings += [
            _ratio(f"{step}: time", small.seconds, large.seconds),
            _ratio(f"{step}: nodes' processor time", small.processor_s, large.processor_s),
            _ratio(f"{step}: nodes' memory", small.memory_bytes, large.memory_bytes),
            Finding("growth", f"nodes' processor time per {kind}", each_us, "µs"),
            Finding("growth", f"nodes' memory per {kind}", each_bytes, "bytes"),
        ]
        for outcome in (small.outcome, large.outcome):
            total.owed += outcome.owed
            total.missing += outcome.missing
            total.silent += outcome.silent
            total.faulty += outcome.faulty
            total.gaps += outcome.gaps
    return findings + total.findings("growth")


async def _cost(script: Script) -> Cost:
    async with staged(script, nodes=2) as stage:
        used_s, resident_bytes = sum(stage.processor_s()), sum(stage.resident_bytes())
        start = perf_counter()
        await stage.advertise()
        await stage.subscribe()
        outcome = await stage.play()
        return Cost(
            max(0, outcome.ended_at - start),
            sum(stage.processor_s()) - used_s,
            sum(stage.resident_bytes()) - resident_bytes,
            outcome,
        )


def _ratio(figure: str, small: float, large: float) -> Finding:
    if small <= 0:
        return Finding("growth", f"{figure} (too small to compare)", 0, "times")
    ratio = large / small
    return Finding("growth", figure, ratio, "times", f"at most {_MOST_RATIO}", ratio <= _MOST_RATIO)
