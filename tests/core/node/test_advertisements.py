"""Where advertisements are stored, and for how long."""

import asyncio
from collections import Counter

from nexusnotify.client.inspection import list_events
from tests.support import nearest, take_data, until, virtual


def stored(nodes) -> Counter[str]:
    return Counter({node.id: node.status()["register"]["events"] for node in nodes})


async def listed(node) -> list[str]:
    return [entry["event"] for entry in (await list_events(node)).events]


async def test_among_twenty_nodes_each_id_is_on_its_five_nearest_until_unadvertised(
    cluster,
) -> None:
    nodes = await cluster.nodes(20)
    sources = [cluster.source(node) for node in nodes[::5]]
    owners = {f"room/{number}": sources[number % 4] for number in range(1000)}

    await asyncio.gather(*(source.advertise(event) for event, source in owners.items()))

    expected = {event: nearest(event, nodes) for event in owners}
    await until(lambda: stored(nodes) == Counter(one for ids in expected.values() for one in ids))
    for node in nodes:
        held = {name for name in node._core.register.stored() if "*" not in name}
        assert held == {event for event, ids in expected.items() if node.id in ids}
        assert len(held) < 1000
    listing = (await list_events(nodes[-1])).events
    assert {one["event"]: {at["id"] for at in one["replicas"]} for one in listing} == expected

    await asyncio.gather(*(source.unadvertise(event) for event, source in owners.items()))

    assert await listed(nodes[-1]) == []
    await until(lambda: stored(nodes).total() == 0)


@virtual
async def test_an_advertisement_outlives_many_leases_and_the_retention_time(cluster) -> None:
    nodes = await cluster.nodes(2, lease=1, retention=2)
    await cluster.source(nodes[0]).advertise("e")
    await asyncio.sleep(30)
    assert stored(nodes).total() == 2
    assert await listed(nodes[1]) == ["e"]


@virtual
async def test_a_published_event_is_unlisted_at_once_but_stored_for_the_retention(cluster) -> None:
    nodes = await cluster.nodes(2, retention=10)
    source = cluster.source(nodes[0])
    await source.publish("e")
    await source.flush()
    assert await listed(nodes[1]) == ["e"]

    await source.unadvertise("e")

    assert await listed(nodes[1]) == []
    await asyncio.sleep(8)
    assert stored(nodes).total() == 2
    await until(lambda: stored(nodes).total() == 0, within_s=5)


@virtual
async def test_a_closed_source_lingers_for_the_retention_and_then_leaves_nothing(cluster) -> None:
    nodes = await cluster.nodes(2, retention=10)
    await cluster.receiver(nodes[1]).subscribe("e")
    async with cluster.source(nodes[0]) as source:
        await source.publish("e")
    await asyncio.sleep(8)
    assert stored(nodes).total() == 2
    assert [one["state"] for one in nodes[0].status()["sources"]] == ["ended"]

    await asyncio.sleep(5)

    assert stored(nodes).total() == 0
    assert nodes[0].status()["sources"] == []
    assert nodes[0]._core.journal.records  # to name it in gaps, for as long again

    await asyncio.sleep(10)

    assert not nodes[0]._core.journal.records
    assert [node.status()["memory"]["used_bytes"] for node in nodes] == [0, 0]


async def test_one_sources_unadvertise_leaves_anothers_advertisement(cluster, ends) -> None:
    leaving, staying = cluster.source(ends[0]), cluster.source(ends[1])
    await leaving.advertise("e")
    await staying.advertise("e")
    await leaving.unadvertise("e")
    (entry,) = (await list_events(ends[0])).events
    assert [source["id"] for source in entry["sources"]] == [staying.id]


async def test_what_was_published_is_delivered_across_an_unadvertise(cluster, ends) -> None:
    subscription = await cluster.receiver(ends[1]).subscribe("e")
    source = cluster.source(ends[0])
    for number in range(20):
        await source.publish("e", number)
        await source.unadvertise("e")
    assert await take_data(subscription, 20) == list(range(20))


@virtual
async def test_publishing_again_after_the_record_has_gone_reaches_the_subscriber(cluster) -> None:
    nodes = await cluster.nodes(2, retention=1)
    gaps = []
    subscription = await cluster.receiver(nodes[1]).subscribe("e", on_gap=gaps.append)
    source = cluster.source(nodes[0])
    await source.publish("e", 1)
    await source.unadvertise("e")
    await asyncio.sleep(10)
    assert stored(nodes).total() == 0
    await source.publish("e", 2)
    assert await take_data(subscription, 2) == [1, 2]
    assert not gaps


@virtual
async def test_a_burst_of_advertisements_shares_its_holds_and_reaches_a_watcher(cluster) -> None:
    nodes = await cluster.nodes(2)
    subscription = await cluster.receiver(nodes[1]).subscribe("room/499")
    source = cluster.source(nodes[0])
    await source.advertise("room/first")
    [record] = nodes[0]._core.sources.records.values()
    events = [f"room/{number}" for number in range(500)]

    for event in events:
        nodes[0]._core.sources.advertise(record, [event], None, None)

    assert len(record.holds.by_owner) <= 2
    await source.publish(events[-1], 1)
    assert await take_data(subscription, 1) == [1]
    await until(lambda: not record.holds.by_owner)
