"""When the workers do things, and how many at once."""

import asyncio
import gc
from collections.abc import Awaitable, Iterable
from time import perf_counter

from nexusnotify_tools.bench.workers import together

# Links are opened fewer at a time, to stay within a listening socket's backlog.
LINKS_AT_ONCE = 50
CALLS_AT_ONCE = 1000
# uvloop rounds a shorter sleep down to none, and the wait would spin.
_SHORTEST_SLEEP_S = 0.001


async def until(due: float) -> None:
    while (left_s := due - perf_counter()) > 0:
        await asyncio.sleep(max(left_s, _SHORTEST_SLEEP_S))


async def overlapped(calls: Iterable[Awaitable[object]], at_once: int) -> None:
    """`calls` should be a generator, so that each call is made only when its turn comes."""
    remaining = iter(calls)

    async def lane() -> None:
        for call in remaining:
            await call

    await together(*(lane() for _ in range(at_once)))


def stop_collecting() -> None:
    """A worker stands for many programs. None of them would pause to scan the others' objects."""
    gc.disable()
