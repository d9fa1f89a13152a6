"""A source's arguments, what arrives of them, and `has_receivers`."""

import asyncio
from datetime import UTC, datetime, timedelta, timezone

import pytest

from nexusnotify import (
    InvalidArgument,
    InvalidData,
    InvalidEvent,
    Notification,
    NotificationSource,
)
from nexusnotify.limits import MIB
from tests.support import take, take_data, until, virtual

MOMENT = datetime(2024, 2, 29, 23, 59, 59, 999_999, tzinfo=timezone(timedelta(hours=5.5)))


async def test_every_kind_of_data_arrives_equal_and_of_its_type(cluster, ends) -> None:
    sent = [
        *(None, True, False, 0, 1, 1.0, -0.0, 0.1, float("inf"), 2**63 - 1, -(2**63), 2**64 - 1),
        *(b"", b"\x00\xff", "", "\x00", "e\u0301 \U0001f68c", [], {}, [[], [{}]]),
        *(MOMENT.astimezone(UTC), datetime.min.replace(tzinfo=UTC), list(range(10_000))),
        *(datetime.max.replace(tzinfo=UTC), {"b": [1, b"2", None], "a": {"": 3.0}}),
    ]
    subscription = await cluster.receiver(ends[1]).subscribe("e")
    source = cluster.source(ends[0])
    for data in sent:
        await source.publish("e", data)
    assert list(map(repr, await take_data(subscription, len(sent)))) == list(map(repr, sent))


async def test_every_field_arrives_and_none_spills_onto_its_neighbours(cluster, ends) -> None:
    subscription = await cluster.receiver(ends[1]).subscribe("e")
    source = cluster.source(ends[0], name="door")
    options = [{}, {"key": "bus 7"}, {"headers": {"trace": "1"}}, {"key": ""}, {}]
    for given in options:
        await source.publish("e", (1, 2), time=MOMENT, **given)
        await source.publish("unwanted", key="other", headers={"other": "other"})

    assert await take(subscription, 5) == [
        Notification(
            "e", [1, 2], time=MOMENT, source=source.id, source_name="door", seq=2 * row + 1, **given
        )
        for row, given in enumerate(options)
    ]


async def test_the_time_defaults_to_the_moment_of_publishing(cluster, node) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    before = datetime.now(UTC)
    await cluster.source(node).publish("e")
    (notification,) = await take(subscription, 1)
    assert before <= notification.time <= datetime.now(UTC)


async def test_data_and_headers_are_copied_when_they_are_published(cluster, node) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    data, headers = {"items": [1], "raw": bytearray(b"a")}, {"h": "1"}
    await cluster.source(node).publish("e", data, headers=headers)
    data["items"].append(2)
    data["raw"][0], headers["h"] = 0, "2"
    (notification,) = await take(subscription, 1)
    assert (notification.data, notification.headers) == ({"items": [1], "raw": b"a"}, {"h": "1"})


async def test_ids_and_patterns_are_compared_after_normalisation(cluster, ends) -> None:
    subscription = await cluster.receiver(ends[1]).subscribe("cafe\u0301/*")
    source = cluster.source(ends[0])
    for event in ("caf\u00e9/a", "cafe\u0301/a", "cafe/a", "cafe\u0301/"):
        await source.publish(event)
    got = [one.event for one in await take(subscription, 3)]
    assert got == ["caf\u00e9/a", "caf\u00e9/a", "caf\u00e9/"]


@pytest.mark.parametrize(
    "event", ["/", "//a/", "nexus://host/onEnterArea/0x47", "a*/**b", "\x00\n", "é" * 512], ids=len
)
async def test_an_unusual_id_crosses_the_cluster(cluster, event) -> None:
    here, there = await cluster.nodes(2)
    receiver = cluster.receiver(there)
    subscriptions = [await receiver.subscribe(pattern) for pattern in (event, "**")]
    await cluster.source(here).publish(event)
    for subscription in subscriptions:
        assert (await take(subscription, 1))[0].event == event


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"data": bytes(MIB * 14 // 10)}, InvalidData, r"1\.4\d* MiB; the limit is 1 MiB \(send"),
        ({"data": [2j]}, InvalidData, "2j, of type complex"),
        ({"time": MOMENT.replace(tzinfo=None)}, InvalidData, "2024-02-29.*naive"),
        ({"time": 1700000000}, InvalidData, "1700000000.*aware datetime"),
        ({"key": 7}, InvalidData, "key is 7.*text"),
        ({"key": "k" * 1025}, InvalidData, "1,025 bytes.*1,024"),
        ({"headers": {"a": 1}}, InvalidData, "header 'a'"),
        ({"headers": dict.fromkeys("abc", "v" * 8000)}, InvalidData, "16 KiB"),
        ({"event": "e/*"}, InvalidEvent, r"'e/\*'"),
        ({"event": ["e"]}, InvalidEvent, "list"),
        ({"timeout": -1}, InvalidArgument, "timeout is -1"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
async def test_a_refused_publish_uses_no_number(cluster, node, arguments, error, text) -> None:
    subscription = await cluster.receiver(node).subscribe("**")
    source = cluster.source(node)
    await source.publish("e", "before")
    with pytest.raises(error, match=text):
        await source.publish(**{"event": "e", **arguments})
    await source.publish("e", "after")
    got = await take(subscription, 2)
    assert [(one.seq, one.data, one.key) for one in got] == [
        (1, "before", None),
        (2, "after", None),
    ]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("name", 1), ("name", "n" * 256), ("buffer_bytes", 0), ("buffer_bytes", 1e6)],
        *[("hold", -1), ("hold", None), ("hold", float("nan")), ("when_full", "drop")],
        ("connect_timeout", "1"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_wrong_option_is_named(name, value) -> None:
    with pytest.raises(InvalidArgument, match=name):
        NotificationSource("memory://nowhere", **{name: value})


async def test_a_loop_that_only_publishes_lets_other_tasks_run(cluster, node) -> None:
    heard = []
    await cluster.receiver(node).subscribe("e", heard.append)
    source = cluster.source(node)
    for _ in range(200_000):
        await source.publish("e", bytes(100))
        if heard:
            break
    assert heard


@virtual
async def test_a_cancelled_publish_does_not_block_those_behind_it(cluster) -> None:
    source = cluster.source("memory://late", buffer_bytes=1024)
    await source.publish("e", bytes(1000))
    waiting = [asyncio.create_task(source.publish("e", number)) for number in range(3)]
    await asyncio.sleep(1)
    waiting[0].cancel()
    node = await cluster.node(listen="memory://late")
    await asyncio.gather(*waiting[1:])
    await source.flush()
    assert node.status()["sources"][0]["published"] == 3


async def test_has_receivers_follows_subscriptions_at_any_node(cluster, ends) -> None:
    source = cluster.source(ends[0])
    assert not await source.has_receivers("a/b")
    for pattern in ("a/b", "a/*", "*/b", "a/b/**"):
        async with await cluster.receiver(ends[1]).subscribe(pattern):
            assert await source.has_receivers("a/b")
            assert not await source.has_receivers("a/c/d")

        async def unwanted() -> bool:
            return not await source.has_receivers("a/b")

        await until(unwanted)


async def test_has_receivers_leaves_no_advertisement_behind(cluster, node) -> None:
    await cluster.source(node).has_receivers("e")
    await until(lambda: node.status()["register"]["records"] == 0)


@virtual
async def test_a_log_of_short_bursts_of_long_events_can_be_uploaded_again(cluster) -> None:
    first, _ = await cluster.nodes(2)
    source = cluster.source(first)
    for turn in range(200):
        for _ in range(200):
            await source.publish("ab"[turn % 2] * 200)
        await asyncio.sleep(0.002)
    await source.flush()
    await first._crash()
    await source.publish("after")
    await source.flush(timeout=5)
