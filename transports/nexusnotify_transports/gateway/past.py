"""The latest values and history, as both HTTP and SOAP read them."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from nexusnotify.client.history import History, batches
from nexusnotify.errors import Incomplete
from nexusnotify.limits import quoted
from nexusnotify.model import Gap, Notification

_ROWS_AT_A_TIME = 500  # so that writing them does not hold the node's loop

Part = list[Notification] | Gap


class Past:
    """One answer, read a part at a time."""

    def __init__(self, fetch: Callable[[], Awaitable[Part | None]]) -> None:
        self._fetch = fetch
        self._rows: list[Notification] = []
        self._given = 0

    async def next(self) -> Part | None:
        """None at the end. Cancelling it loses nothing."""
        await asyncio.sleep(0)
        while self._given >= len(self._rows):
            found = await self._fetch()
            if not isinstance(found, list):
                return found
            self._rows, self._given = found, 0
        self._given += _ROWS_AT_A_TIME
        return self._rows[self._given - _ROWS_AT_A_TIME : self._given]


async def of_latest(
    ask: Callable[[], Awaitable[list[Notification]]], turns: asyncio.Semaphore
) -> Past:
    """What Python raises as `Incomplete` is a gap here, before the values that were found."""
    parts: list[Part]
    try:
        async with turns:
            parts = [await ask()]
    except Incomplete as error:
        cause = str(error).rpartition(" (")[0]  # the remedy is Python's
        parts = [Gap("", "", 1, None, f"lost: {cause}"), error.found]

    async def fetch() -> Part | None:
        return parts.pop(0) if parts else None

    return Past(fetch)


def of_history(history: History, turns: asyncio.Semaphore) -> Past:
    return Past(partial(_next_of, history, turns))


def refusal(gap: Gap) -> Incomplete:
    """For a caller who has not asked for a partial answer, and so may not look for gaps."""
    whose = f" from the source {quoted(gap.source_name or gap.source)}" if gap.source else ""
    return Incomplete(
        f"notifications{whose} may be missing: {gap.reason} "
        "(with `partial` true, the answer has what there is, and says where the gaps are)"
    )


async def _next_of(history: History, turns: asyncio.Semaphore) -> Part | None:
    async with turns:
        return await anext(batches(history), None)
