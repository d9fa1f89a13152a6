"""Benchmarks of size: many receivers, events, subscriptions and nodes. See docs/scale.md."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from nexusnotify_tools.bench.scale import crowd, events, fences, growth, mall, overlay, stored
from nexusnotify_tools.bench.scale.finding import Finding

__all__ = ["CASES", "Finding", "run_scale"]

_RUNS: dict[str, Callable[[], Awaitable[list[Finding]]]] = {
    "crowd": crowd.crowd,
    "events": events.events,
    "mall": partial(mall.mall, "mall", mall.Mall()),
    "mall-short": partial(mall.mall, "mall-short", mall.Mall(seconds=30)),
    "stored": stored.stored,
    "growth": growth.growth,
    "overlay": overlay.overlay,
    "fences": partial(fences.fences, "fences", 23_000, 100_000),
    "areas": partial(fences.fences, "areas", 1_000_000, 50_000),
}
CASES: tuple[str, ...] = tuple(_RUNS)


async def run_scale(cases: Sequence[str], say: Callable[[str], None]) -> list[Finding]:
    """Run each of `cases`, which are from `CASES`. Cancelling ends the processes that it began."""
    findings = []
    for case in cases:
        say(f"measuring {case}")
        findings += await _RUNS[case]()
    return findings
