"""Areas, conditions and frames, from `publish` to the application."""

import asyncio
import pickle

import pytest

from nexusnotify import InvalidArgument, InvalidGeometry, Notification
from nexusnotify.limits import KIB
from tests.support import Transcript, drain, link_bytes, take, take_data, virtual

on_one_node_and_two = pytest.mark.parametrize("size", [1, 2])


def box(left, low, right, high):
    ring = [[left, low], [right, low], [right, high], [left, high], [left, low]]
    return {"type": "Polygon", "coordinates": [ring]}


async def everything(subscription):
    return [one.data for one in await drain(subscription, 3)]


@on_one_node_and_two
@virtual
async def test_a_location_arrives_as_geojson(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    subscription = await cluster.receiver(nodes[-1]).subscribe("e")
    source = cluster.source(nodes[0])
    for location in ((1, 2), [1.5, 2.5, 30], None, box(0, 0, 1, 1)):
        await source.publish("e", location=location)

    taken = await take(subscription, 4)
    assert [one.location for one in taken] == [
        {"type": "Point", "coordinates": [1, 2]},
        {"type": "Point", "coordinates": [1.5, 2.5, 30]},
        None,
        box(0, 0, 1, 1),
    ]
    assert pickle.loads(pickle.dumps(taken)) == taken
    assert Notification("e", location=(1, 2)).location == taken[0].location


@on_one_node_and_two
@virtual
async def test_each_area_gets_its_own_and_one_without_a_location_gets_none(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    receiver = cluster.receiver(nodes[-1])
    west = await receiver.subscribe("bus/*", area=box(0, 0, 5, 5))
    east = await receiver.subscribe("bus/*", area=box(4, 0, 9, 5), where="n > 4")
    outside = await receiver.subscribe("bus/*", area=box(0, 0, 5, 5), relation="disjoint")
    plain = await receiver.subscribe("bus/1")
    source = cluster.source(nodes[0])
    for n in range(8):
        await source.publish(f"bus/{n % 2}", {"n": n}, location=(n + 0.5, 1))
    await source.publish("bus/1", {"n": 99})

    found = [await everything(one) for one in (west, east, outside, plain)]
    assert [[data["n"] for data in one] for one in found] == [
        [0, 1, 2, 3, 4],
        [5, 6, 7],
        [5, 6, 7],
        [1, 3, 5, 7, 99],
    ]


@on_one_node_and_two
@virtual
async def test_different_frames_never_match(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    receiver, source = cluster.receiver(nodes[-1]), cluster.source(nodes[0])
    frames = ("floor-1", "floor-2", None)
    subscriptions = [await receiver.subscribe("*", area=box(0, 0, 9, 9), crs=f) for f in frames]
    for frame in frames:
        await source.advertise(str(frame), crs=frame)
        await source.publish(str(frame), location=(1, 1))
    await source.publish("floor-1", location=(5000, 1))

    for frame, subscription in zip(frames, subscriptions, strict=True):
        assert [(n.event, n.crs) for n in await drain(subscription, 3)] == [(str(frame), frame)]


@on_one_node_and_two
@pytest.mark.parametrize(("start", "expected"), [("retained", [0, 2]), ("last", [2])])
@virtual
async def test_earlier_notifications_are_filtered_too(cluster, size, start, expected) -> None:
    nodes = await cluster.nodes(size)
    source = cluster.source(nodes[0])
    for number, (key, x) in enumerate([("a", 1), ("a", 7), ("b", 1), ("c", 7)]):
        await source.publish("e", number, key=key, location=(x, 1))
    await source.flush()
    await asyncio.sleep(1)
    subscription = await cluster.receiver(nodes[-1]).subscribe(
        "e", start=start, area=box(0, 0, 2, 2)
    )
    assert await everything(subscription) == expected


@pytest.mark.parametrize("pause_s", [0, 0.01], ids=["burst", "trickle"])
@pytest.mark.parametrize("options", [{"where": "n = 0"}, {"area": box(-1, -1, 0.5, 1)}], ids=str)
@virtual
async def test_a_filter_that_passes_one_percent_saves_95_percent(cluster, options, pause_s) -> None:
    here, plain, sifted = await cluster.nodes(3)
    await cluster.receiver(plain).subscribe("e", lambda _: None)
    subscription = await cluster.receiver(sifted).subscribe("e", **options)
    source = cluster.source(here)
    await source.advertise("e")
    before = [link_bytes(here, "sent", node) for node in (plain, sifted)]
    for number in range(3000):
        await source.publish("e", {"n": number % 100, "pad": "." * 50}, location=(number % 100, 0))
        if pause_s:
            await asyncio.sleep(pause_s)
    await source.flush()

    assert len(await take(subscription, 30)) == 30
    whole, part = (
        link_bytes(here, "sent", n) - b for n, b in zip((plain, sifted), before, strict=True)
    )
    assert part < 0.05 * whole


@pytest.mark.parametrize("dies", ["the receiver's node", "the source's node"])
@pytest.mark.parametrize("options", [{"area": box(0, 0, 1, 1)}, {"where": "key = 'x'"}], ids=str)
@virtual
async def test_what_a_filter_kept_out_is_no_gap_after_a_failover(cluster, options, dies) -> None:
    here, there, _ = await cluster.nodes(3)
    receiver = cluster.receiver(there)
    readers = [await Transcript.of(receiver, "e", **options) for _ in range(3)]
    source = cluster.source(here, buffer_bytes=8 * KIB)

    async def publish_elsewhere() -> None:
        for _ in range(200):
            await source.publish("e", bytes(200), location=(5, 5))

    await publish_elsewhere()
    await (there if dies == "the receiver's node" else here)._crash()
    await publish_elsewhere()
    await source.publish("e", key="x", location=(0.5, 0.5))
    for reader in readers:
        await reader.read_to(401)
        assert (reader.seqs, reader.gaps) == ([401], [])


@on_one_node_and_two
@virtual
async def test_a_stalled_filtered_subscription_skips_nothing(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    receiver = cluster.receiver(nodes[-1], buffer_bytes=KIB)
    stalled = await receiver.subscribe("e", area=box(0, 0, 1, 1))
    await receiver.subscribe("e", lambda _: None, area=box(2, 0, 3, 1))
    source = cluster.source(nodes[0])
    for number in range(100):
        await source.publish("e", number, location=(number % 4 + 0.5, 0.5))
        await asyncio.sleep(0.2)
    first = await take_data(stalled, 2)
    resumed = await cluster.receiver(nodes[0]).subscribe(
        "e", start=stalled.cursor, area=box(0, 0, 1, 1)
    )
    assert first + await everything(resumed) == list(range(0, 100, 4))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"area": (0, 0), "relation": "near"}, "relation is 'near'; give one of intersects"),
        ({"relation": "within"}, "relation was given, but no area"),
        ({"crs": "floor"}, "crs was given, but no area"),
        ({"area": (51.5, 120)}, "are the axes swapped"),
        ({"area": "London"}, r"area is 'London'; give \(x, y\)"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
@virtual
async def test_a_faulty_filter_is_refused(cluster, options, text) -> None:
    (node,) = await cluster.nodes(1)
    with pytest.raises(InvalidArgument, match=text):
        await cluster.receiver(node).subscribe("e", **options)
    assert node.status()["subscriptions"] == 0


@virtual
async def test_a_faulty_location_publishes_nothing(cluster) -> None:
    (node,) = await cluster.nodes(1)
    subscription, source = await cluster.receiver(node).subscribe("e"), cluster.source(node)
    with pytest.raises(InvalidGeometry, match="location holds NaN"):
        await source.publish("e", location=(float("nan"), 0.0))
    await source.publish("e")
    assert (await subscription.receive()).seq == 1


@on_one_node_and_two
@pytest.mark.parametrize("place", [b"junk", b"\x80", (float("nan"), 0.5)], ids=repr)
@virtual
async def test_a_foreign_sources_malformed_location_matches_nothing(cluster, size, place) -> None:
    nodes = await cluster.nodes(size)
    receiver, source = cluster.receiver(nodes[-1]), cluster.source(nodes[0])
    sifted, plain = (
        await receiver.subscribe("e", area=box(0, 0, 1, 1)),
        await receiver.subscribe("e"),
    )
    await source.publish("e", 1, location=(0.5, 0.5))
    source._outbox.fields[4] = place
    await source.publish("e", 2, location=(0.5, 0.5))
    assert (await everything(sifted), await everything(plain)) == ([2], [1, 2])


@virtual
async def test_many_lagging_areas_get_their_rows_and_cost_no_memory(cluster) -> None:
    (node,) = await cluster.nodes(1)
    receiver, source = cluster.receiver(node, buffer_bytes=KIB), cluster.source(node)
    subscriptions = [await receiver.subscribe("e", area=(x, 0)) for x in range(20)]
    for turn in range(10):
        for x in range(20):
            await source.publish("e", turn, location=(x, 0))
        await asyncio.sleep(0.01)
    status = node.status()
    assert status["memory"]["used_bytes"] == status["sources"][0]["buffered_bytes"]
    assert [await take_data(one, 10) for one in subscriptions] == [list(range(10))] * 20
