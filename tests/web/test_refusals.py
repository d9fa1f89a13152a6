"""What foreign callers are told when the node's own clients are refused."""

import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from nexusnotify import LimitExceeded, NexusNotifyError, NotificationReceiver, Refused
from nexusnotify.client.consumer import Consumer
from nexusnotify.security.tokens import Quota, issue_token
from nexusnotify_transports import web
from nexusnotify_transports.gateway.clients import Clients
from nexusnotify_transports.gateway.rows import Outgoing
from tests.rest.calls import Caller
from tests.soap.calls import Faulted, caller
from tests.support import take_data, until
from tests.web.calls import SECRET, token


async def test_a_token_that_expires_during_a_call_is_unauthorized(secured, monkeypatch) -> None:
    async def publish(*_, **__) -> None:
        monkeypatch.setattr(web, "time", SimpleNamespace(time=lambda: time.time() + 86_400))
        raise Refused("the token has expired")

    monkeypatch.setattr(Clients, "publish", publish)
    assert (await Caller(secured, token()).post("/v1/events/a", b"1")).status == 401
    monkeypatch.setattr(web, "time", time)
    async with caller(secured, token=token()) as call:
        with pytest.raises(Faulted, match="Unauthorized"):
            await call("deliverNotification", notification={"event": "a"})


async def test_a_token_is_unauthorized_from_when_its_source_stops(secured) -> None:
    caller = Caller(secured, token(ttl_s=2))
    while (status := (await caller.post("/v1/events/a", b"1")).status) < 400:
        pass
    assert status == 401


async def test_a_call_past_the_quota_of_connections_publishes_nothing_later(cluster, secured):
    scarce = issue_token(
        SECRET, publish=["**"], subscribe=["**"], ttl_s=600, quota=Quota(connections=1)
    )
    other, clients = cluster.receiver(secured, token=scarce), Clients(secured._local_url)
    await other.subscribe("a")
    subscription = await cluster.receiver(secured, token=token()).subscribe("a")
    clients.source(scarce)._publisher.connection.timeout_s = 0.2

    async def has_published() -> bool:
        with suppress(NexusNotifyError):
            return bool(await clients.publish(scarce, [Outgoing("a", 2)], message_id="m"))
        return False

    try:
        with pytest.raises(NexusNotifyError):
            await clients.publish(scarce, [Outgoing("a", 1)], flush=False)
        await other.close()
        await until(has_published)
    finally:
        await clients.close()
    assert await take_data(subscription, 1) == [2]


async def test_a_soap_subscription_that_failed_says_why_and_ends(plain, monkeypatch) -> None:
    async def fetch(*_) -> None:
        raise LimitExceeded("the quota is full")

    monkeypatch.setattr(Consumer, "fetch", fetch)
    async with caller(plain) as call:
        subscribed = await call("subscribe", pattern="a")
        for code in ("LimitExceeded", "UnknownSubscription"):
            with pytest.raises(Faulted, match=code):
                await call.poll(subscribed)


async def test_a_receiver_that_raises_on_closing_stops_no_source_closing(plain, monkeypatch):
    close = NotificationReceiver.close

    async def raising(self) -> None:
        await close(self)
        raise Refused("a subscription was refused")

    monkeypatch.setattr(NotificationReceiver, "close", raising)
    clients = Clients(plain._local_url)
    await clients.receiver("").subscribe("a")
    await clients.publish("", [Outgoing("a", 1)])
    source = clients.source("")
    await clients.close()
    assert not source.connected
