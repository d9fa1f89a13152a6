"""An HTTP or SOAP publisher is told yes only once the node's crash can lose nothing."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from urllib.parse import urlsplit

import pytest

from nexusnotify import Closed, NotificationSource, Subscription, Timeout
from nexusnotify_tools.processes import NodeProcess
from nexusnotify_transports.gateway import shared_flush
from nexusnotify_transports.gateway.clients import QUEUE_BYTES, Clients
from nexusnotify_transports.gateway.message_ids import MessageIdReused
from nexusnotify_transports.gateway.rows import Outgoing
from tests.rest.calls import JSON, LISTEN, Caller, base_of
from tests.soap.calls import Faulted, caller
from tests.support import drain, take_data, until, virtual

EVENT = {"specversion": "1.0", "id": "1", "source": "s", "type": "a"}
WAYS = ["plain", "binary", "structured", "batch", "soap"]
ONE = [Outgoing("a", "one")]


async def publish(node, way: str, data: int, *, key: str = "", flush: str = "") -> str:
    """The code of the error, or "" if the answer is the usual yes."""
    if way == "soap":
        options = {name: value for name, value in (("messageId", key), ("flush", flush)) if value}
        try:
            async with caller(node) as call:
                notification = {"event": "a", "json": data}
                answer = await call("deliverNotification", notification=notification, **options)
        except Faulted as fault:
            return fault.code
        assert answer == {"accepted": "1"}
        return ""
    event = EVENT | {"data": data}
    path, body, headers = {
        "plain": ("/a", data, JSON),
        "binary": ("", data, {f"ce-{name}": value for name, value in EVENT.items()}),
        "structured": ("", event, {"Content-Type": "application/cloudevents+json"}),
        "batch": ("", [event], {"Content-Type": "application/cloudevents-batch+json"}),
    }[way]
    answer = await Caller(node).post(
        f"/v1/events{path}?flush={flush}" if flush else f"/v1/events{path}",
        json.dumps(body).encode(),
        headers | ({"Idempotency-Key": key} if key else {}),
    )
    if answer.status == 202:
        assert answer.json == {"accepted": 1}
        return ""
    code = answer.json["error"]["code"]
    assert answer.status == {"MessageIdReused": 422, "Timeout": 504, "Closed": 503}[code]
    return code


@pytest.fixture
def held_flushes(monkeypatch) -> asyncio.Queue:
    """No flush ends. The queue gets an item when one begins."""
    begun = asyncio.Queue()

    async def flush(self) -> None:
        begun.put_nowait(self)
        await asyncio.Event().wait()

    monkeypatch.setattr(NotificationSource, "flush", flush)
    return begun


@asynccontextmanager
async def behind_a_full_queue(cluster) -> AsyncIterator[tuple[Clients, Subscription]]:
    """The subscription takes nothing more until it is read, and holds its source for 5 s."""
    clients = Clients((await cluster.node())._local_url)
    try:
        subscription = await clients.receiver("").subscribe("a", on_gap=lambda _: None)
        filling = [Outgoing("a", bytes(QUEUE_BYTES // 8))] * 16
        await clients.publish("", filling, flush=False)
        yield clients, subscription
    finally:
        await clients.close()


async def texts_in(subscription: Subscription) -> list[str]:
    return [one.data for one in await drain(subscription, 0.1) if isinstance(one.data, str)]


@pytest.mark.parametrize("way", WAYS)
async def test_after_the_answer_a_subscription_at_another_node_has_it(cluster, way) -> None:
    near, far = await cluster.nodes(2, listen=LISTEN)
    subscription = await cluster.receiver(far).subscribe("a")
    assert not await publish(near, way, 1)
    assert (await subscription.receive(timeout=0)).data == 1


async def test_killing_the_node_straight_after_its_answer_loses_nothing(cluster, plain) -> None:
    subscription = await cluster.receiver(plain).subscribe("a")
    doomed = await NodeProcess.start(join=plain.urls[:1], arguments=["--listen", LISTEN[1]])
    try:
        stream, writer = await asyncio.open_connection("127.0.0.1", urlsplit(base_of(doomed)).port)
        with closing(writer):
            writer.write(b"GET /v1/events/a HTTP/1.0\r\n\r\n")
            await stream.readuntil(b"event: cursor")
            assert not await publish(doomed, "plain", 1)
            await doomed.kill()
            assert b'"data":1' in await stream.read()
    finally:
        await doomed.kill()
    assert await take_data(subscription, 1) == [1]


@pytest.mark.parametrize("way", WAYS)
async def test_a_wait_that_does_not_end_is_an_error_also_when_repeated(
    cluster, plain, way, held_flushes, monkeypatch
) -> None:
    monkeypatch.setattr(shared_flush, "FLUSH_WITHIN_S", 0.01)
    subscription = await cluster.receiver(plain).subscribe("a")
    assert not await publish(plain, way, 1, key="k", flush="false")
    assert await publish(plain, way, 1, key="k") == "Timeout"
    assert await publish(plain, way, 1, key="k", flush="true") == "Timeout"
    assert await publish(plain, way, 2) == "Timeout"
    assert await take_data(subscription, 2) == [1, 2]


@pytest.mark.parametrize("way", ["plain", "soap"])
async def test_a_call_that_waits_is_answered_when_the_node_closes(
    plain, way, held_flushes, monkeypatch
) -> None:
    monkeypatch.setattr("nexusnotify_transports.gateway.clients.LAST_CALLS_WITHIN_S", 0.01)
    waiting = asyncio.create_task(publish(plain, way, 1))
    await until(held_flushes.qsize)
    await plain.close()
    assert await waiting == "Closed"


@pytest.mark.parametrize("way", WAYS)
async def test_an_id_is_refused_with_other_content(cluster, plain, way) -> None:
    subscription = await cluster.receiver(plain).subscribe("a")
    calls = [(1, "k"), (2, "k"), (1, "k"), (3, "l")]
    codes = [await publish(plain, way, data, key=key) for data, key in calls]
    assert codes == ["", "MessageIdReused", "", ""]
    assert await take_data(subscription, 2) == [1, 3]


@virtual
async def test_every_field_is_content_but_the_order_of_a_map_is_not(cluster) -> None:
    clients = Clients((await cluster.node())._local_url)
    subscription = await clients.receiver("").subscribe("*")
    first = Outgoing("a", {"x": 1, "y": 2}, headers={"g": "", "h": ""})
    await clients.publish("", [first], message_id="m")
    reordered = Outgoing("a", {"y": 2, "x": 1}, headers={"h": "", "g": ""})
    await clients.publish("", [reordered], message_id="m")
    changes = {"event": "b", "key": "k", "headers": None, "lifetime": 9.0, "location": "1,2"}
    others = [[first._replace(**{name: value})] for name, value in changes.items()]
    for items in [*others, [first, first], []]:
        with pytest.raises(MessageIdReused):
            await clients.publish("", items, message_id="m")
    assert len(await drain(subscription, 1)) == 1
    await clients.close()


@virtual
async def test_a_repeat_waits_although_the_first_caller_has_gone(cluster) -> None:
    async with behind_a_full_queue(cluster) as (clients, subscription):
        calls = [asyncio.create_task(clients.publish("", ONE, message_id="m")) for _ in range(2)]
        await asyncio.sleep(1)
        calls[0].cancel()
        await asyncio.sleep(1)
        assert not calls[1].done()
        assert await texts_in(subscription) == ["one"]
        assert (await calls[1]).delivered == 1


@virtual
async def test_a_repeat_succeeds_once_it_is_safe_and_waits_for_nothing_later(
    cluster, monkeypatch
) -> None:
    monkeypatch.setattr(shared_flush, "FLUSH_WITHIN_S", 1)
    async with behind_a_full_queue(cluster) as (clients, subscription):
        for _ in range(2):
            with pytest.raises(Timeout, match="a crash could still lose them"):
                await clients.publish("", ONE, message_id="m")
        assert await texts_in(subscription) == ["one"]
        await clients.publish("", [Outgoing("a", bytes(QUEUE_BYTES // 8))] * 16, flush=False)
        assert (await clients.publish("", ONE, message_id="m")).delivered == 1


@virtual
async def test_a_subscription_that_is_not_read_delays_calls_only_once(cluster) -> None:
    clock = asyncio.get_running_loop().time
    async with behind_a_full_queue(cluster) as (clients, _):
        began = clock()
        assert [(await clients.publish("", ONE)).overrun for _ in range(10)] == [1] * 10
        assert 4 < clock() - began < 6


@virtual
async def test_calls_share_flushes_and_none_takes_an_earlier_one(cluster, monkeypatch) -> None:
    flush, begun = NotificationSource.flush, []

    async def slowly(self):
        begun.append(self._outbox.published)
        result = await flush(self)
        await asyncio.sleep(1)
        return result

    async def call(delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        await clients.publish("", ONE)

    monkeypatch.setattr(NotificationSource, "flush", slowly)
    clients = Clients((await cluster.node())._local_url)
    await asyncio.gather(*(call(number / 200) for number in range(100)))
    assert begun == [1, 100]
    await clients.close()


@virtual
async def test_closing_is_no_yes_for_what_the_nodes_own_subscriptions_lack(cluster) -> None:
    async with behind_a_full_queue(cluster) as (clients, _):
        waiting = asyncio.create_task(clients.publish("", ONE))
        await asyncio.sleep(0.1)
    with pytest.raises(Closed, match="another node"):
        await waiting


@virtual
async def test_closing_lets_a_call_finish_that_soon_can(cluster) -> None:
    async with behind_a_full_queue(cluster) as (clients, subscription):
        waiting = asyncio.create_task(clients.publish("", ONE))
        await asyncio.sleep(0.1)
        ending = asyncio.create_task(clients.close())
        await asyncio.sleep(1)
        while (await subscription.receive()).data != "one":
            pass
        assert (await waiting).delivered == 1
        await ending
