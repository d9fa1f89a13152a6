"""uvloop's `call_at` gives a plain handle, with no `when`, for a time that is all but there."""

import asyncio
from types import SimpleNamespace

from nexusnotify import NotificationNode, NotificationSource
from nexusnotify.log.holds import Reason
from nexusnotify.node.sources.journal import LocalJournal
from tests.support import until


async def test_a_hold_is_settled_without_asking_its_timer_for_the_time(monkeypatch) -> None:
    loop = asyncio.get_running_loop()
    call_at = loop.call_at

    def plain_call_at(when, callback, *arguments, **options):
        handle = call_at(when, callback, *arguments, **options)
        ours = isinstance(getattr(callback, "__self__", None), LocalJournal)
        return SimpleNamespace(cancel=handle.cancel) if ours else handle

    monkeypatch.setattr(loop, "call_at", plain_call_at)
    async with NotificationNode() as node, NotificationSource(node) as source:
        await source.publish("a")
        await source.flush()
        journal = node._core.journal
        (record,) = journal.records.values()
        record.holds.add("a peer", 0, loop.time() + 0.2, Reason.UNREACHABLE)
        for _ in range(2):
            journal.settle(record, record.own_standing, {})
        assert record.holds.by_owner and isinstance(record.expiry, SimpleNamespace)
        await until(lambda: not record.holds.by_owner)
