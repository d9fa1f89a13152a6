"""Falling behind adds no load."""

from asyncio import sleep

import pytest

from nexusnotify.delivery.feed import Feed
from nexusnotify.limits import KIB, MIB
from nexusnotify.node.sources.journal import LocalJournal
from tests.scenarios.simulated import caught_up, flowing, simulated
from tests.scenarios.test_relays import copies, crowd, forwarded


def receivers_at(world, node):
    return sum(link["role"] == "receiver" for link in world.status(node)["links"])


@pytest.mark.parametrize(
    ("stalls", "calm_s", "silence_s", "links"),
    [(0, 0.1, 5, 0), (1, 0.1, 5, 0), (3, 0.1, 5, 1), (3, 60, 5, 0), (3, 0.1, 16, 0)],
    ids=["no stall", "one pause", "recent stalls", "old stalls", "the limit"],
)
@simulated
async def test_a_node_waits_longer_for_a_client_that_keeps_stalling(
    world, faults, stalls, calm_s, silence_s, links
):
    await world.start_nodes(1)
    writer, tap = await flowing(world, "n1", "n1", every_s=0.5)
    for _ in range(stalls):
        with faults.freeze("r1"):
            await sleep(1.2)
        await sleep(0.01)
    await sleep(calm_s)
    assert receivers_at(world, "n1") == 1
    with faults.freeze("r1"):
        await sleep(silence_s)
        assert receivers_at(world, "n1") == links
    await caught_up(world, tap, writer)


@simulated
async def test_receivers_that_come_back_cost_the_sources_node_no_copy(world, faults):
    writer, taps = await crowd(world, 6, 2)
    absent = [await world.subscribe(name, "lab/*") for name in taps]
    for _ in range(2):
        await copies(world, writer, [*absent, *taps.values()])
    before = forwarded(world)["n1"]
    for tap in absent:
        faults.freeze(tap.name.partition(".")[0])
    await sleep(4)
    writer.publish(10)
    await sleep(20)
    faults.heal_all()
    for tap in absent:
        await caught_up(world, tap, writer)
    assert forwarded(world)["n1"] - before == 2 * 10


@simulated
async def test_subscriptions_that_share_a_full_link_keep_the_pace_together(world, faults):
    """Each takes 200 KiB a second, and the receiver 4 MiB."""
    await world.start_nodes(1)
    events = [f"lab/{number}" for number in range(20)]
    reader = world.reader(["n1"])
    taps = [reader.subscribe(event) for event in events]
    await sleep(1)
    writer = world.writer("n1", *events, size_bytes=20_000, buffer_bytes=32 * MIB)
    with faults.throttle("r1", 4 * MIB):
        writer.stream(100, 0.1)
        await sleep(15)
        writer.rest()
    await world.until(lambda: writer.idle and sum(t.count for t in taps) == len(writer.sent), "all")
    assert not any(tap.gaps for tap in taps)


@pytest.mark.parametrize("reader_at", ["n1", "n2"])
@simulated
async def test_on_a_full_link_the_live_wait_together_and_a_newcomer_joins_them(
    world, faults, reader_at, monkeypatch
):
    fallen, fall_behind = [], Feed._fall_behind

    def note(feed, members, position):
        fallen.extend(members)
        fall_behind(feed, members, position)

    monkeypatch.setattr(Feed, "_fall_behind", note)
    await world.start_nodes(2)
    events = [f"lab/{number}" for number in range(200)]
    reader = world.reader([reader_at])
    taps = [reader.subscribe(event) for event in events]
    await sleep(1)
    writer = world.writer("n1", *events, size_bytes=20_000, buffer_bytes=32 * MIB)
    with faults.throttle("r1", 4 * MIB):
        writer.stream(40, 0.1)
        await sleep(3)
        late = reader.subscribe("lab/7")
        await sleep(5)
        assert late.count
        writer.rest()
    await world.until(lambda: writer.idle and sum(t.count for t in taps) == len(writer.sent), "all")
    assert (fallen, [tap.gaps for tap in taps if tap.gaps]) == ([], [])


@simulated
async def test_a_standing_node_that_is_starved_slows_a_source_and_loses_nothing(world, faults):
    await world.start_nodes(2)
    writer, tap = await flowing(world, "n1", "n2", size_bytes=2000, buffer_bytes=256 * KIB)
    writer.stream(40, 0.1)
    with faults.throttle("n2", 200 * KIB):
        for _ in range(40):
            with faults.freeze("n2"):
                await sleep(0.7)
            await sleep(0.01)
    await caught_up(world, tap, writer)


@simulated
async def test_a_source_sends_a_starved_node_fewer_batches(world, faults, monkeypatch):
    await world.start_nodes(1)
    writer, tap = await flowing(world, "n1", "n1", every_s=0.01)
    for _ in range(3):
        with faults.freeze("n1"):
            await sleep(1.2)
        await sleep(0.01)
    await sleep(1)
    counts, append = [], LocalJournal.append

    def note(journal, source, batch):
        counts.append(batch.count)
        append(journal, source, batch)

    monkeypatch.setattr(LocalJournal, "append", note)
    await sleep(2)
    assert min(counts) > 10
    await sleep(60)
    assert set(counts[-50:]) == {1}
    await caught_up(world, tap, writer)


@simulated
async def test_a_client_that_was_dropped_for_its_own_pause_goes_back_to_its_node(world, faults):
    await world.start_nodes(3)
    writer, tap = await flowing(world, "n1", "n2")
    with faults.freeze("s1"):
        await sleep(5)
    await sleep(3)
    await caught_up(world, tap, writer)
    assert [len(world.status(name)["sources"]) for name in ("n1", "n2", "n3")] == [1, 0, 0]
