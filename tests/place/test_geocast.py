"""Sources that advertise an area, and receivers that move."""

import asyncio
import math
import random

import pytest

from nexusnotify import Closed, InvalidArgument, InvalidGeometry, LimitExceeded, sync
from nexusnotify.limits import KIB
from nexusnotify.node.sources.reaches import Reaches
from nexusnotify.security.authority import new_secret
from nexusnotify.security.grant import Quota
from nexusnotify.security.tokens import issue_token
from nexusnotify.wire.messages import Advertise
from tests.place.test_subscribing import box, everything, on_one_node_and_two
from tests.support import Transcript, drain, take_data, virtual

WEST, EAST = box(0, 0, 10, 10), box(20, 0, 30, 10)


def contacts(node) -> list[int]:
    return [source["subscriptions"] for source in node.status()["sources"]]


@on_one_node_and_two
@pytest.mark.parametrize("pattern", ["bus/1", "bus/*", "**"])
@pytest.mark.parametrize("subscribes_first", [True, False])
@virtual
async def test_a_source_out_of_reach_is_not_contacted(cluster, size, pattern, subscribes_first):
    nodes = await cluster.nodes(size)
    receiver, source = cluster.receiver(nodes[-1]), cluster.source(nodes[0])
    if not subscribes_first:
        await source.advertise("bus/1", area=WEST)
    far = await receiver.subscribe(pattern, area=EAST)
    await source.advertise("bus/1", area=WEST)
    await source.publish("bus/1", "west", location=(5, 5))

    assert (await source.flush()).delivered == (size == 1)  # at the source's node it counts
    assert not nodes[0]._core.journal.peers
    near = await receiver.subscribe(pattern, area=box(4, 4, 25, 6), start="retained")
    assert (await everything(near), await everything(far)) == (["west"], [])
    assert contacts(nodes[0]) == [2 if size == 1 else 1]


@on_one_node_and_two
@pytest.mark.parametrize("pattern", ["bus/1", "**"])
@pytest.mark.parametrize("area", [EAST, None], ids=["elsewhere", "anywhere"])
@virtual
async def test_a_source_that_comes_into_reach_is_heard_with_no_gap(cluster, size, pattern, area):
    nodes = await cluster.nodes(size)
    reader = await Transcript.of(cluster.receiver(nodes[-1]), pattern, area=EAST)
    source = cluster.source(nodes[0], buffer_bytes=4 * KIB)
    await source.advertise("bus/1", area=WEST)
    for _ in range(100):
        await source.publish("bus/1", bytes(200), location=(5, 5))
    await source.advertise("bus/1", area=area)
    publishing = asyncio.gather(
        *(source.publish("bus/1", bytes(200), location=(25, 5)) for _ in range(100))
    )
    await reader.read_to(200)
    await publishing
    assert (reader.seqs, reader.gaps) == (list(range(101, 201)), [])


@virtual
async def test_what_was_published_before_an_area_was_advertised_is_still_found(cluster) -> None:
    first, second, third = await cluster.nodes(3)
    source = cluster.source(first)
    await source.publish("e", "east", location=(25, 5))
    await source.advertise("e", area=WEST)
    await first._crash()
    await source.flush()
    for node in (second, third):
        subscription = await cluster.receiver(node).subscribe("e", area=EAST, start="retained")
        assert await everything(subscription) == ["east"]


@virtual
async def test_the_area_of_one_event_hides_no_receiver_of_another(cluster) -> None:
    here, there = await cluster.nodes(2)
    await cluster.receiver(there).subscribe("bus/*", area=EAST)
    source = cluster.source(here)
    await source.advertise("bus/1", area=WEST)
    assert not await source.has_receivers("bus/1")
    assert await source.has_receivers("bus/2")


@virtual
async def test_a_reach_does_not_shrink_when_its_source_changes_node(cluster) -> None:
    first, second = await cluster.nodes(2)
    reader = await Transcript.of(cluster.receiver(second), "e", area=EAST)
    source = cluster.source(first)
    await source.advertise("e")
    await source.advertise("e", area=WEST)
    await asyncio.sleep(1)
    await first._crash()
    await asyncio.sleep(30)
    assert (await everything(reader.subscription), reader.gaps) == ([], [])


@pytest.mark.parametrize("nodes", [1, 2])
@virtual
async def test_a_retired_source_that_advertises_again_is_missed_if_lost(cluster, nodes) -> None:
    members, gaps = await cluster.nodes(nodes, retention=2, lease=2), []
    await cluster.receiver(members[0]).subscribe("bus/*", id, where="n > 9", on_gap=gaps.append)
    source = cluster.source(members[-1])
    await source.advertise("other")
    await source.advertise("bus/1")
    await source.unadvertise("bus/1")
    await asyncio.sleep(5)
    await source.advertise("bus/1")
    await asyncio.sleep(1)
    await source._publisher.connection.close()
    await asyncio.sleep(10)
    assert [gap.last for gap in gaps] == [None]


@virtual
async def test_a_retired_source_stays_so_for_a_filtered_subscription(cluster) -> None:
    (node,) = await cluster.nodes(1, retention=20)
    reader = await Transcript.of(cluster.receiver(node), "e", area=WEST)
    source = cluster.source(node)
    await source.publish("e", "only", location=(5, 5))
    await source.unadvertise("e")
    await asyncio.sleep(60)
    await source.publish("other")
    await asyncio.sleep(5)
    await source._publisher.connection.close()
    await asyncio.sleep(60)
    assert (await everything(reader.subscription), reader.gaps) == (["only"], [])


@virtual
async def test_an_event_that_was_withdrawn_with_no_link_may_have_been_anywhere(cluster) -> None:
    (node,) = await cluster.nodes(1)
    subscription = await cluster.receiver(node).subscribe("e", area=EAST)
    source = cluster.source(node)
    await source.advertise("e", area=WEST)
    await source.publish("e", "west", location=(5, 5))
    await source.flush()
    source._publisher._uplink.channel.abort("cut")
    await source.unadvertise("e")
    await source.publish("e", "east", location=(25, 5))
    await source.unadvertise("e")
    await source.flush()
    assert await everything(subscription) == ["east"]


@virtual
async def test_a_new_event_is_not_checked_along_with_all_before_it(cluster, monkeypatch) -> None:
    (node,) = await cluster.nodes(1)
    await cluster.receiver(node).subscribe("sensor/*", area=EAST)
    source, checks = cluster.source(node), []
    of = Reaches.of
    monkeypatch.setattr(Reaches, "of", lambda one, event: checks.append(event) or of(one, event))
    for number in range(100):
        await source.advertise(f"sensor/{number}", area=(number / 10, 1))
    assert 100 <= len(checks) <= 300


@virtual
async def test_a_reach_that_is_no_box_is_refused(cluster) -> None:
    (node,) = await cluster.nodes(1)
    source = cluster.source(node)
    await source.advertise("e", area=WEST)
    channel = source._publisher._uplink.channel
    channel.send(Advertise(["other"], reach=((None, (math.nan, 0, 1, 1)),)))
    await asyncio.sleep(1)
    assert "box" in channel.reason


@virtual
async def test_a_location_outside_the_advertised_area_is_refused(cluster) -> None:
    (node,) = await cluster.nodes(1)
    source = cluster.source(node)
    await source.advertise("e", area=WEST)
    for location in ((25, 5), box(5, 5, 15, 6)):
        with pytest.raises(InvalidGeometry, match="outside the area that was advertised for 'e'"):
            await source.publish("e", location=location)


@on_one_node_and_two
@pytest.mark.parametrize("buffer_bytes", [KIB, 1024 * KIB], ids=["lagging", "live"])
@virtual
async def test_each_notification_is_judged_by_where_the_receiver_was(cluster, size, buffer_bytes):
    nodes = await cluster.nodes(size)
    receiver, rng = cluster.receiver(nodes[-1], buffer_bytes=buffer_bytes), random.Random(1)
    gaps, expected, x = [], [], 5
    subscription = await receiver.subscribe(
        "alert", area=(x, 5), relation="covers", on_gap=gaps.append
    )
    source = cluster.source(nodes[0])
    for number in range(200):
        left = rng.randrange(30)
        await source.publish("alert", number, location=box(left, 0, left + 10, 10))
        if left <= x <= left + 10:
            expected.append(number)
        if rng.random() < 0.2:
            x = rng.randrange(40)
            await subscription.move((x, 5))
    assert (await everything(subscription), gaps) == (expected, [])
    assert nodes[-1].status()["subscriptions"] == 1


@virtual
async def test_moves_survive_the_crash_of_the_receivers_node(cluster) -> None:
    here, there, _ = await cluster.nodes(3)
    subscription = await cluster.receiver(there, buffer_bytes=KIB).subscribe("e", area=WEST)
    source = cluster.source(here)
    for turn, area in enumerate((EAST, WEST, EAST)):
        for _ in range(10):
            for x in (5, 25):
                await source.publish("e", [turn, x], location=(x, 5))
                await asyncio.sleep(0.01)
        await subscription.move(area)
        await asyncio.sleep(0.1)
    await there._crash()
    assert await everything(subscription) == [[0, 5]] * 10 + [[1, 25]] * 10 + [[2, 5]] * 10


@on_one_node_and_two
@virtual
async def test_moving_finds_the_sources_of_the_new_place_and_loses_none(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    reader = await Transcript.of(cluster.receiver(nodes[-1]), "e", area=WEST)
    west, east = (cluster.source(nodes[0], buffer_bytes=4 * KIB) for _ in range(2))
    await west.advertise("e", area=WEST)
    await east.advertise("e", area=EAST)
    for _ in range(100):
        await east.publish("e", bytes(200), location=(25, 5))
    await reader.subscription.move(EAST)
    await east.publish("e", "after", location=(25, 5))
    await asyncio.sleep(60)
    assert (await everything(reader.subscription), reader.gaps) == (["after"], [])


@virtual
async def test_what_is_unread_after_too_many_moves_is_a_gap(cluster) -> None:
    (node,) = await cluster.nodes(1)
    reader = await Transcript.of(cluster.receiver(node, buffer_bytes=KIB), "e", area=(0, 0))
    source = cluster.source(node)
    for x in range(120):
        await source.publish("e", bytes(300), location=(x, 0))
        await reader.subscription.move((x + 1, 0))
        await asyncio.sleep(0.01)
    await reader.read_to(120)
    assert reader.accounted() == list(range(1, 121))
    (gap,) = reader.gaps
    assert (gap.last, gap.reason[:8]) == (21, "expired:")


@on_one_node_and_two
@virtual
async def test_the_time_of_a_move_stays_true_as_links_and_moves_age(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    subscription = await cluster.receiver(nodes[-1], buffer_bytes=KIB).subscribe("e", area=WEST)
    source = cluster.source(nodes[0])
    await asyncio.sleep(200)
    for number in range(20):
        await source.publish("e", number, location=(5, 5))
        await asyncio.sleep(0.01)
    await subscription.move(EAST)
    await asyncio.sleep(200)
    await subscription.move(box(40, 0, 50, 10))
    assert await everything(subscription) == list(range(20))


@on_one_node_and_two
@virtual
async def test_what_is_unread_of_an_event_that_is_long_gone_is_a_gap(cluster, size) -> None:
    nodes = await cluster.nodes(size, retention=20)
    reader = await Transcript.of(cluster.receiver(nodes[-1], buffer_bytes=KIB), "e", area=WEST)
    source = cluster.source(nodes[0], buffer_bytes=4 * KIB)
    await source.advertise("other", area=EAST)
    for _ in range(100):
        await source.publish("e", bytes(300), location=(5, 5))
    await source.unadvertise("e")
    await asyncio.sleep(60)
    reader.items += await drain(reader.subscription, 3)
    assert sorted(reader.accounted()) == list(range(1, 101))


@virtual
async def test_latest_values_are_filtered_also_after_too_many_moves(cluster) -> None:
    (node,) = await cluster.nodes(1)
    source = cluster.source(node)
    await source.advertise("e", area=EAST)
    await source.publish("e", "far", location=(29, 9))
    await asyncio.sleep(1)
    subscription = await cluster.receiver(node).subscribe("e", area=(0, 0), start="last")
    for y in range(101):
        await subscription.move((0, y / 100))
    await subscription.move((21, 1))
    assert await everything(subscription) == []


@virtual
async def test_a_move_is_kept_until_a_log_has_been_uploaded_again(cluster) -> None:
    first, second = await cluster.nodes(2)
    reader = await Transcript.of(cluster.receiver(second, buffer_bytes=KIB), "e", area=WEST)
    source = cluster.source(first)
    await source.publish("e", bytes(2 * KIB), location=(5, 5))
    await source.flush()
    for _ in range(100):
        await source.publish("e", bytes(200 * KIB), location=(45, 5))
    await source.publish("e", location=(5, 5))
    await asyncio.sleep(0.1)
    await reader.subscription.move(EAST)
    await asyncio.sleep(0.1)
    await first._crash()
    await asyncio.gather(reader.read_to(103), source.publish("e", location=(25, 5)))
    assert (reader.seqs, reader.gaps) == ([1, 102, 103], [])


@virtual
async def test_only_an_open_subscription_with_an_area_can_move(cluster) -> None:
    (node,) = await cluster.nodes(1)
    receiver = cluster.receiver(node)
    with pytest.raises(InvalidArgument, match="no area to move"):
        await (await receiver.subscribe("e")).move(WEST)
    async with await receiver.subscribe("e", area=WEST) as subscription:
        with pytest.raises(InvalidGeometry, match="latitude 95"):
            await subscription.move((120, 95))
    with pytest.raises(Closed):
        await subscription.move(EAST)


def test_the_blocking_classes_have_places_too() -> None:
    with (
        sync.NotificationNode() as node,
        sync.NotificationReceiver(node) as receiver,
        sync.NotificationSource(node) as source,
    ):
        subscription = receiver.subscribe("e", area=WEST, crs="floor")
        source.advertise("e", area=box(0, 0, 500, 500), crs="floor")
        for x in (400, 5):
            source.publish("e", x, location=(x, 5))
        source.flush()
        subscription.move(box(300, 0, 500, 10))
        for x in (6, 401):
            source.publish("e", x, location=(x, 5))
        assert [subscription.receive(timeout=20).data for _ in range(2)] == [5, 401]


@on_one_node_and_two
@virtual
async def test_resuming_after_a_move_misses_no_source_that_was_left_behind(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    west, far = (cluster.source(nodes[0], buffer_bytes=4 * KIB) for _ in range(2))
    await west.advertise("e", area=WEST)
    await far.advertise("e", area=box(50, 0, 60, 10))
    async with await cluster.receiver(nodes[-1]).subscribe("e", area=WEST) as subscription:
        await subscription.move(EAST)
    for _ in range(100):
        await far.publish("e", bytes(200), location=(55, 5))
    receiver = cluster.receiver(nodes[-1])
    reader = await Transcript.of(receiver, "e", area=EAST, start=subscription.cursor)
    await asyncio.sleep(30)
    assert (await everything(reader.subscription), reader.gaps) == ([], [])


async def test_a_token_at_its_quota_can_move(cluster) -> None:
    secret = new_secret()
    node = await cluster.node(secret=secret)
    token = issue_token(secret, subscribe=["e"], ttl_s=600, quota=Quota(subscriptions=1))
    receiver = cluster.receiver(node, token=token)
    subscription = await receiver.subscribe("e", area=WEST)
    await subscription.move(EAST)
    await cluster.source(node, secret=secret).publish("e", "east", location=(25, 5))
    assert await take_data(subscription, 1) == ["east"]
    with pytest.raises(LimitExceeded):
        await receiver.subscribe("e")
