"""Benchmarks of size: many receivers, events, subscriptions and nodes. See docs/scale.md."""

from collections.abc import Awaitable, Callable, Sequence

from nexusnotify_tools.bench.scale.finding import Finding

__all__ = ["CASES", "Finding", "run_scale"]

_RUNS: dict[str, Callable[[], Awaitable[list[Finding]]]] = {}
CASES: tuple[str, ...] = tuple(_RUNS)


async def run_scale(cases: Sequence[str], say: Callable[[str], None]) -> list[Finding]:
    """Run each of `cases`, which are from `CASES`. Cancelling ends every process that it started."""
    findings = []
    for case in cases:
        say(f"measuring {case}")
        findings += await _RUNS[case]()
    return findings
