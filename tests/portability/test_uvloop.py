"""uvloop's `call_at` gives a plain handle, with no `when`, for a time that is all but there."""

import asyncio
from types import SimpleNamespace

from nexusnotify.node.sending.home import HomeStream

from nexusnotify import NotificationNode, NotificationSource
from tests.support import until


async def test_a_hold_is_settled_without_asking_its_timer_for_the_time(monkeypatch) -> None:
    loop, homes = asyncio.get_running_loop(), []
    call_at, settle = loop.call_at, HomeStream.settle

    def plain_call_at(when, callback, *arguments, **options):
        handle = call_at(when, callback, *arguments, **options)
        ours = isinstance(getattr(callback, "__self__", None), HomeStream)
        return SimpleNamespace(cancel=handle.cancel) if ours else handle

    monkeypatch.setattr(loop, "call_at", plain_call_at)
    monkeypatch.setattr(HomeStream, "settle", lambda *a: (homes.append(a[0]), settle(*a)))
    async with NotificationNode() as node, NotificationSource(node) as source:
        await source.publish("a")
        home = await until(lambda: homes and homes[0])
        home.await_strangers(0, loop.time() + 0.05)
        for _ in range(2):
            home.settle(home.standing())
        assert home.settlement.holds
        await until(lambda: not home.settlement.holds)
