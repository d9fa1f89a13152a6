"""The sources and receivers that a node runs for foreign callers, and how they end."""

import asyncio
from collections.abc import AsyncIterator
from types import SimpleNamespace

import pytest

from nexusnotify import BufferFull, Closed, InvalidEvent, LimitExceeded, ListenError, Refused
from nexusnotify_transports.gateway import clients as module
from nexusnotify_transports.gateway.clients import Clients
from nexusnotify_transports.gateway.rows import Outgoing
from tests.support import TCP, acquainted, take, take_data, until
from tests.web.calls import HTTP, call, port_of, token


@pytest.fixture
async def clients(secured) -> AsyncIterator[Clients]:
    made = Clients(secured._local_url)
    yield made
    await made.close()


@pytest.mark.parametrize(("event", "error"), [("a/*", InvalidEvent), ("b/1", Refused)])
async def test_a_batch_with_one_bad_item_publishes_none(clients, event, error) -> None:
    holder = token(pattern="a/*")
    subscription = await clients.receiver(holder).subscribe("a/*")
    with pytest.raises(error):
        await clients.publish(holder, [Outgoing("a/1", 1), Outgoing(event, 2)], message_id="m")
    result = await clients.publish(holder, [Outgoing("a/1", 3)], message_id="m", flush=True)
    assert (result.delivered, await take_data(subscription, 1)) == (1, [3])


async def test_a_message_id_counts_once_for_each_token(clients) -> None:
    one, other = token(), token()
    subscription = await clients.receiver(one).subscribe("a")
    batch = [Outgoing("a", "twice at once")]
    await asyncio.gather(*(clients.publish(one, batch, message_id="m") for _ in range(2)))
    await clients.publish(one, [Outgoing("a", "next")], flush=True)
    await clients.publish(other, [Outgoing("a", "another's")], message_id="m")
    assert await take_data(subscription, 3) == ["twice at once", "next", "another's"]


async def test_advertising_takes_no_frame_from_a_batch_that_waits_for_room(clients, monkeypatch):
    monkeypatch.setattr(module, "SOURCE_BUFFER_BYTES", 64 * 1024)
    monkeypatch.setattr(module, "QUEUE_BYTES", 64 * 1024)
    holder, batch = token(), [Outgoing("a", "x" * 4000, location=(500, 1), crs="floor")] * 200
    subscription = await clients.receiver(holder).subscribe("a")

    async def advertise() -> None:
        async with clients.advertising(holder) as source:
            await source.advertise("a")

    publishing = asyncio.create_task(clients.publish(holder, batch))
    await until(lambda: clients.source(holder)._publisher._waiting)
    *_, taken = await asyncio.gather(advertise(), publishing, take(subscription, 200))
    assert {one.crs for one in taken} == {"floor"}


async def test_only_the_latest_ids_are_remembered(clients, monkeypatch) -> None:
    monkeypatch.setattr(module, "REMEMBERED_IDS", 2)
    monkeypatch.setattr(module, "REMEMBERED_IDS_AT_LEAST", 2)
    holder = token()
    subscription = await clients.receiver(holder).subscribe("a")
    for name in "abccba":
        await clients.publish(holder, [Outgoing("a", name)], message_id=name)
    assert await take_data(subscription, 4) == list("abca")


async def test_a_batch_that_a_full_buffer_stopped_goes_on_where_it_was(clients, monkeypatch):
    monkeypatch.setattr(module, "SOURCE_BUFFER_BYTES", 64 * 1024)
    monkeypatch.setattr(module, "QUEUE_BYTES", 64 * 1024)
    holder, batch = token(), [Outgoing("a", [number, "x" * 4000]) for number in range(200)]
    subscription = await clients.receiver(holder).subscribe("a")
    with monkeypatch.context() as hurried, pytest.raises(BufferFull):
        hurried.setattr(module, "PUBLISH_WITHIN_S", 0.2)
        await clients.publish(holder, batch, message_id="m")
    reading = asyncio.create_task(take_data(subscription, 200))
    await clients.publish(holder, batch, message_id="m")
    assert [number for number, _ in await reading] == list(range(200))


async def test_an_expired_token_gives_up_its_place(clients, monkeypatch) -> None:
    monkeypatch.setattr(module, "MAX_TOKENS", 1)
    brief, lasting = token(ttl_s=1.5), token()
    clients.source(brief)
    with pytest.raises(LimitExceeded):
        clients.source(lasting)
    await until(lambda: not clients._holders)
    await clients.publish(lasting, [Outgoing("a", 1)], flush=True)
    await clients.close()
    with pytest.raises(Closed):
        clients.source(lasting)


@pytest.mark.parametrize(("end", "kind"), [("close", "left"), ("_crash", "lost")])
async def test_the_source_closes_before_the_node_or_dies_with_it(cluster, end, kind) -> None:
    other = await cluster.node(lease=1.0)
    node = await cluster.node(listen=[TCP, HTTP], lease=1.0)
    await acquainted([node, other])
    receiver = cluster.receiver(other)
    subscription, presence = await receiver.subscribe("a"), await receiver.presence("a")
    await call(node, "/probe/publish?event=a", data=b"first")
    assert await take_data(presence, 1) == [{"kind": "appeared"}]
    await call(node, "/probe/publish?event=a", data=b"last")
    await getattr(node, end)()
    assert await take_data(presence, 1) == [{"kind": kind}]
    if end == "close":
        assert await take_data(subscription, 2) == [b"first", b"last"]


async def test_two_ports_of_a_node_share_one_source(cluster) -> None:
    node = await cluster.node(listen=[TCP, HTTP, HTTP])
    subscription = await cluster.receiver(node).subscribe("a")
    for url in node.urls[1:]:
        await call(SimpleNamespace(urls=[url]), "/probe/publish?event=a", data=b"")
    assert [one.seq for one in await take(subscription, 2)] == [1, 2]


async def test_a_closing_node_is_alive_and_not_ready(plain, monkeypatch) -> None:
    go_on, close = asyncio.Event(), Clients.close

    async def slowly(self, **options) -> None:
        await go_on.wait()
        await close(self, **options)

    monkeypatch.setattr(Clients, "close", slowly)
    closing = asyncio.create_task(plain.close())
    statuses = [(await call(plain, path)).status for path in ("/healthz", "/readyz", "/probe/who")]
    go_on.set()
    await closing
    assert statuses == [200, 503, 503]


async def test_a_start_that_fails_leaves_no_port_open(cluster, plain) -> None:
    with pytest.raises(ListenError, match="in use"):
        await cluster.node(listen=[HTTP, f"http://127.0.0.1:{port_of(plain)}"])


async def test_a_client_learns_the_soap_url_of_a_neighbour_with_many_addresses(cluster) -> None:
    first, second = await cluster.node(), await cluster.node(listen=[*[TCP] * 5, HTTP])
    receiver = cluster.receiver(first)
    await receiver.subscribe("a")
    await until(lambda: second.urls[-1] in receiver._connection.seeker.neighbours)
