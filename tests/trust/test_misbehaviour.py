"""A token's holder that does not use our client gets no further, and disturbs nobody."""

import os
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from nexusnotify import InvalidURL, NexusNotifyError, NotificationSource
from nexusnotify.client.inspection import list_events
from nexusnotify.security.credentials import Credentials
from nexusnotify.transport.channel import LinkClosed, Session
from nexusnotify.transport.handshake import dial
from nexusnotify.transport.registry import installed_transport
from nexusnotify.wire import messages as m
from nexusnotify.wire.hello import Hello
from tests.core.raw import attachment, batch_body
from tests.support import until
from tests.trust.test_tokens import SECRET, token


class Deaf(Session):
    def handlers(self):
        return dict.fromkeys((m.Progress, m.Neighbours, m.News, m.Slow, m.RequestAck), id)

    def feed_received(self, *_) -> None:
        pass


@asynccontextmanager
async def by_hand(node, text, role="source", **attach):
    url, credentials = node.urls[0], Credentials.of_client(None, text)
    channel, _ = await dial(installed_transport(url), url, Hello(role, token=text), credentials, 20)
    channel.on_cluster_news = id
    channel.serve(Deaf())
    if role == "source":
        message = attachment(os.urandom(32))
        message.audience = attach.get("audience", {})
        message.info = replace(message.info, name=attach.get("name", ""))
        channel.send(message)
    try:
        yield channel
    finally:
        channel.close("done")
        await channel.wait_closed()


def forged(request, *_):
    body = batch_body([b"\xa6forged"], request.until, "bank/pay")
    return m.LatestValues(body, 0.0, request.until)


def failing(*_):
    raise type("ProtocolError", (NexusNotifyError,), {})("said by the holder")


@pytest.mark.parametrize("page", [forged, failing])
async def test_latest_values_cannot_be_forged_or_cut_a_link_between_nodes(cluster, page) -> None:
    first, home, away = await cluster.nodes(3, secret=SECRET)
    source = cluster.source([*first.urls], token=token(), buffer_bytes=1024)
    asked = []
    source._outbox.latest.page = lambda *arguments: asked.append(1) or page(*arguments)
    for number in range(200):
        await source.publish("bus/1", number)
    await source.flush()
    await first._crash()
    await until(lambda: asked)
    links = [one.channel for one in away._core.peers.sessions if one.peer.id.hex() == home.id]
    found = await cluster.receiver(away, secret=SECRET).latest("**")
    assert [(one.event, one.data) for one in found] == [("bus/1", 199)]
    assert all(link.open for link in links)


@pytest.mark.parametrize("event", ["bus/e\u0301", "bank/1"], ids=["not normal", "not allowed"])
async def test_local_events_are_held_to_the_same_rules(cluster, event) -> None:
    async with by_hand(await cluster.node(secret=SECRET), token()) as channel:
        await channel.ask(m.Advertise(["bus/\xe9"]), type(None))
        channel.send(m.Local([event]))
        with pytest.raises(LinkClosed):
            await channel.ask(m.Unadvertise(["bus/\xe9"]), type(None))


async def test_a_link_does_not_outlive_its_sources_log(cluster) -> None:
    async with by_hand(await cluster.node(secret=SECRET, retention=0.2), token()) as channel:
        await channel.ask(m.End(0), m.Tally)
        await until(lambda: not channel.open)
        assert "expired" in channel.reason


async def test_tables_count_against_the_memory_quota(cluster) -> None:
    node, limited = await cluster.node(secret=SECRET), token(memory_bytes=2**20)
    async with by_hand(node, limited, audience=dict.fromkeys(range(10_000), 1)) as channel:
        with pytest.raises(LinkClosed, match="quota"):
            await channel.ask(m.Flush(0), m.Tally)
    async with by_hand(node, limited) as channel:
        channel.send(m.Local([f"bus/{number}" for number in range(5000)]))
        with pytest.raises(LinkClosed, match="quota"):
            await channel.ask(m.Flush(0), m.Tally)


async def test_never_acknowledging_costs_the_node_a_bounded_list(cluster, monkeypatch) -> None:
    monkeypatch.setattr("nexusnotify.delivery.link._MAX_IN_FLIGHT", 100)
    node = await cluster.node(secret=SECRET)
    source = cluster.source(node, secret=SECRET, hold=0)
    async with by_hand(node, token(), "receiver") as channel:
        request = m.Subscribe(1, 1, m.Selector(("bus/*",)), 2**40)
        await channel.ask(request, type(None))
        for number in range(500):
            await source.publish("bus/1", number)
            await source.has_receivers("bus/1")  # so that each is a batch of its own
        assert [0 < len(one.in_flight) < 200 for one in node._core.subscriptions.sessions] == [True]


async def test_a_listing_larger_than_a_frame_comes_in_pages(cluster) -> None:
    home, away = await cluster.nodes(2, secret=SECRET)
    events = [f"bus/{number}" for number in range(1000)]
    for _ in range(5):
        async with by_hand(home, token(), name="\U0001f68c" * 255) as channel:
            await channel.ask(m.Advertise(events), type(None))
            await channel.ask(m.End(0), m.Tally)
    listing = await list_events(away.urls, secret=SECRET)
    assert [len(entry["sources"]) for entry in listing.events] == [5] * 1000


def test_a_credential_given_in_the_wrong_place_is_not_shown() -> None:
    for text in (SECRET, f"tcp://{SECRET}@host:1", token()[:400]):
        with pytest.raises(InvalidURL, match="hidden") as error:
            NotificationSource(text)
        assert text[12:40] not in str(error.value)
