"""A gap that names no source reaches every kind of foreign subscriber, first or in mid-stream."""

from collections.abc import Awaitable, Callable

import pytest

from nexusnotify import Gap
from nexusnotify.client.reading.unpacking import Item
from nexusnotify.log.cursor import Cursor, to_text
from nexusnotify_transports.gateway.clients import Clients
from tests.rest.calls import LISTEN, Caller
from tests.soap.calls import caller, texts
from tests.soap.test_callbacks import serving
from tests.support import until

OLD = to_text(Cursor(), 0)


@pytest.fixture
async def node(cluster):
    return await cluster.node(listen=LISTEN, callback_hosts=["127.0.0.1"])


@pytest.fixture
def publish_round_a_gap(cluster, node, monkeypatch) -> Callable[[], Awaitable[None]]:
    """The gap is queued as when the node's receiver has been away for too long."""
    subscribe, made = Clients.subscribe, []

    async def noting(*arguments, **options):
        made.append(await subscribe(*arguments, **options))
        return made[-1]

    async def publish() -> None:
        source = cluster.source(node)
        await source.publish("a", "before")
        await source.flush()
        made[-1]._consumer.inbox.enqueue(Item(b"", Gap("", "", 1, None, "expired: away"), 0))
        await source.publish("a", "after")
        await source.flush()

    monkeypatch.setattr(Clients, "subscribe", noting)
    return publish


def sources_and_texts(pages: list[dict]) -> list[str]:
    return [
        item
        for page in pages
        for item in [gap["source"] for gap in page.get("gap", [])] + texts(page)
    ]


async def test_a_stream(node, publish_round_a_gap) -> None:
    async with Caller(node).stream("a", OLD) as stream:
        await stream.block()
    async with Caller(node).stream("a", stream.last_id) as stream:  # the gap was not yet seen
        await publish_round_a_gap()
        seen = [
            one["gap"]["source"] if "gap" in one else one["data"] for one in await stream.take(4)
        ]
    assert seen == ["", "before", "", "after"]


@pytest.mark.parametrize("mode", ["binary", "structured", "batch"])
async def test_a_poll_for_cloudevents(node, mode) -> None:
    http, path = Caller(node), f"/v1/events/a?cloudevents={mode}&start="
    answer = await http.get(path + OLD)
    whole = answer.body.decode() + str(answer.headers)
    assert "nexusnotify.gap" in whole and "urn:nexusnotify:unknown" in whole
    await http.post("/v1/events/a", b'"next"')
    following = await http.get(path + answer.headers["NexusNotify-Cursor"])
    assert b"next" in following.body and b"expired" not in following.body


async def test_a_soap_poll_also_when_each_answer_is_lost_once(node, publish_round_a_gap) -> None:
    async with caller(node) as call:
        subscribed = await call("subscribe", pattern="a", start=OLD)
        await publish_round_a_gap()
        pages = [subscribed]
        for _ in range(4):
            await call.poll(subscribed, pages[-1]["cursor"])
            pages.append(await call.poll(subscribed, pages[-1]["cursor"], max=1))
    assert sources_and_texts(pages) == ["", "before", "", "after"]


async def test_a_soap_callback(node, publish_round_a_gap) -> None:
    async with serving() as hook, caller(node) as call:
        await call("subscribe", pattern="a", start=OLD, callbackUrl=hook.url)
        await publish_round_a_gap()
        await until(lambda: "after" in sources_and_texts(hook.calls))
    assert sources_and_texts(hook.calls) == ["", "before", "", "after"]
