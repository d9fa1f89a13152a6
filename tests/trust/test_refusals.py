"""A call that can no longer succeed raises, and what ends a subscription is never only logged."""

import asyncio
import time
from dataclasses import replace

import pytest

from nexusnotify import LimitExceeded, NotificationReceiver, Refused, sync
from nexusnotify.environment import current_environment
from nexusnotify.security.authority import new_secret
from nexusnotify.security.tokens import Quota, issue_token
from tests.support import PATIENCE_S, Transcript, take_data, until

SECRET = new_secret()


def token(ttl_s=600, **quota):
    return issue_token(SECRET, publish=["*"], subscribe=["*"], ttl_s=ttl_s, quota=Quota(**quota))


@pytest.fixture
async def node(cluster):
    return await cluster.node(secret=SECRET)


async def publish_until(error, source, match, event="e"):
    """Return how many were accepted before the error."""
    accepted, deadline = 0, time.monotonic() + PATIENCE_S
    with pytest.raises(error, match=match):
        while time.monotonic() < deadline:
            if isinstance(source, sync.NotificationSource):
                await asyncio.to_thread(source.publish, event, accepted)
            else:
                await source.publish(event, accepted)
            accepted += 1
            await asyncio.sleep(0.01)
    return accepted


@pytest.mark.parametrize("blocking", [False, True])
async def test_all_that_was_accepted_before_the_expiry_arrives(cluster, node, blocking):
    seen = await Transcript.of(cluster.receiver(node, secret=SECRET), "e")
    make = sync.NotificationSource if blocking else cluster.source
    source = make(node.urls, token=token(ttl_s=2))
    accepted = await publish_until(Refused, source, "expired")
    result = await (asyncio.to_thread(source.close) if blocking else source.close())
    assert (result.delivered, result.overrun) == (1, 0)
    assert await take_data(seen.subscription, accepted) == list(range(accepted))
    assert [one["state"] for one in node.status()["sources"]] == ["ended"]
    assert accepted and not seen.gaps


async def test_a_subscription_that_lags_at_the_expiry_is_counted(cluster, node):
    receiver = cluster.receiver(node, secret=SECRET, buffer_bytes=2**20)
    subscription = await receiver.subscribe("e")
    source = cluster.source(node, token=token())
    for _ in range(40):
        await source.publish("e", bytes(100_000))
    source._publisher._expiry.stop()
    await until(lambda: [one["state"] for one in node.status()["sources"]] == ["ended"])
    await take_data(subscription, 40)
    assert (await source.close()).delivered == 1


async def test_the_first_publish_with_an_expired_token_raises(cluster, node, monkeypatch):
    expired, real = token(), time.time
    monkeypatch.setattr(time, "time", lambda: real() + 601)
    with pytest.raises(Refused, match="expired"):
        await cluster.source(node, token=expired).publish("e")


@pytest.mark.parametrize("node_is_up", [True, False])
@pytest.mark.parametrize("call", ["publish", "flush", "close"])
async def test_a_source_with_a_slow_clock_learns_of_what_it_took_after_the_expiry(
    cluster, node, monkeypatch, node_is_up, call
):
    expired, real = token(), time.time
    monkeypatch.setattr(time, "time", lambda: real() + 601)
    with replace(current_environment(), wall_time=real).active():
        source = cluster.source(node.urls, token=expired)
    if not node_is_up:
        await node.close()
    await source.publish("e")
    accepted = 1
    if not node_is_up:
        await cluster.node(listen=node.urls, join=(), secret=SECRET)
    if call == "publish":
        accepted += await publish_until(Refused, source, "expired")
    if call == "flush":
        with pytest.raises(Refused, match="expired"):
            await source.flush()
    with pytest.raises(Refused, match=f"{accepted} of {accepted} notifications may not.*expired"):
        await source.close()


@pytest.mark.parametrize("blocking", [False, True])
async def test_publish_raises_once_the_secret_is_withdrawn(cluster, node, dead_url, blocking):
    make = sync.NotificationSource if blocking else cluster.source
    source = make([*node.urls, dead_url], token=token())
    await (asyncio.to_thread(source.advertise, "e") if blocking else source.advertise("e"))
    await node.close()
    await (asyncio.to_thread(source.publish, "e") if blocking else source.publish("e"))
    await cluster.node(listen=node.urls, join=(), secret=new_secret())
    accepted = 1 + await publish_until(Refused, source, "secret")
    with pytest.raises(Refused, match=f"{accepted} of {accepted} notifications may not have"):
        await (asyncio.to_thread(source.close) if blocking else source.close())


@pytest.mark.parametrize("quota", ["connections", "advertisements"])
async def test_a_full_quota_raises_until_there_is_room(cluster, node, quota):
    subscription = await cluster.receiver(node, secret=SECRET).subscribe("e")
    limited = token(**{quota: 1})
    first, second = (cluster.source(node, token=limited) for _ in range(2))
    await first.advertise("other")
    accepted = await publish_until(LimitExceeded, second, "quota is 1")
    with pytest.raises(LimitExceeded):
        await second.flush()
    await first.close()
    assert await take_data(subscription, accepted) == list(range(accepted))
    await until(lambda: not second._publisher.connection.is_blocked)
    await second.publish("e", "later")
    assert await take_data(subscription, 1) == ["later"]


@pytest.mark.parametrize("callback", [None, print])
async def test_close_raises_the_error_that_no_read_has(node, monkeypatch, error_log, callback):
    real = time.time
    with pytest.raises(Refused, match="expired"):
        async with NotificationReceiver(node.urls, token=token()) as receiver:
            await receiver.subscribe("e", callback)
            monkeypatch.setattr(time, "time", lambda: real() + 601)
            await until(lambda: error_log.claim("<Subscription e> has ended"))
    assert await receiver.close() == 0
