"""Ends subscriptions: their callbacks work off what is queued, side by side and in bounded time."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from nexusnotify.errors import CheckpointError
from nexusnotify.tasks import deadline_in, log, now

if TYPE_CHECKING:
    from nexusnotify.client.subscription import Subscription

CLOSE_TIMEOUT_S = 5.0
# The rest is for the callbacks that are running then, so that few are cut off midway.
_DRAIN_SHARE = 0.9
_UNWIND_S = 0.05

# On a thread that runs a callback: the future that stands for it on the loop.
acting_for: ContextVar[asyncio.Future[Any] | None] = ContextVar("acting_for", default=None)


def is_current(work: asyncio.Future[Any] | None) -> bool:
    """Whether this call comes from within that work, and so must not wait for it."""
    return work is not None and work in (asyncio.current_task(), acting_for.get())


async def end_all(
    subscriptions: Iterable["Subscription"], timeout_s: float | None, *, drain: bool, taker: object
) -> Counter[str]:
    """Return what was dropped of the queues of callbacks.

    `taker` is the task or thread that has dealt with all that it took, if there is one.
    """
    ending = [one for one in subscriptions if not one._closed]
    finished = [one for one in ending if one._has_dealt_with_all(taker)]
    dropped: Counter[str] = Counter()
    deadline = deadline_in(timeout_s)
    try:
        draining = [one._caller for one in ending if drain and one._drain() and one._caller]
        for one in ending:
            if not one._caller:
                one._stop(None)
        await _wait(draining, deadline_in(timeout_s and timeout_s * _DRAIN_SHARE))
        for one in ending:
            dropped += one._give_up()
        await _wait(_running(ending), deadline)
    finally:
        for one in ending:
            dropped += one._give_up()
            if one._caller and not one._keeper and _is_other(one._caller):
                dropped["notifications"] += 1  # the one that it is cut off in
        stuck = _running(ending)
        for work in stuck:
            work.cancel()
        for one in finished:
            one._dealt_with_all()
        failures = [_close_checkpoint(one) for one in ending if not is_current(one._caller)]
    await _wait(stuck, now() + _UNWIND_S)
    if failure := next(filter(None, failures), None):
        raise failure
    return dropped


def report(dropped: Counter[str], what: str) -> int:
    if dropped:
        gaps = f" and {dropped['gaps']:,} gaps" if dropped["gaps"] else ""
        log.warning(
            "closing %s dropped %s notifications%s that callbacks had yet to deal with "
            "(close the receiver with a longer timeout, or use a checkpoint)",
            *(what, f"{dropped['notifications']:,}", gaps),
        )
    return dropped["notifications"]


def _is_other(work: asyncio.Future[Any]) -> bool:
    return not work.done() and not is_current(work)


def _running(subscriptions: Iterable["Subscription"]) -> list[asyncio.Future[Any]]:
    return [work for one in subscriptions for work in one._work() if _is_other(work)]


async def _wait(work: Collection[asyncio.Future[Any]], deadline: float | None) -> None:
    if work:
        await asyncio.wait(work, timeout=deadline and max(0, deadline - now()))


def _close_checkpoint(subscription: "Subscription") -> CheckpointError | None:
    try:
        if subscription._keeper:
            subscription._keeper.close()
    except CheckpointError as error:
        return error
    return None
