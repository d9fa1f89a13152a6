"""An observation reads as any subscription does."""

import asyncio

import pytest

from nexusnotify import Closed, Gap, InvalidArgument, NexusNotifyError, sync
from nexusnotify.processing import processor
from tests.observing.watching import IN, OUT, T0, East, Echo, report, seconds, told
from tests.support import PATIENCE_S, drain, take, virtual


@virtual
async def test_a_detection_becomes_a_numbered_notification(cluster) -> None:
    node = await cluster.node()
    receiver, source = cluster.receiver(node), cluster.source(node)
    async with await receiver.observe("bus", East()) as observation:
        await report(source, "a", 0)
        await report(source, "a", 1, OUT)
        enter, leave = await take(observation, 2)
    assert (enter.key, enter.time, enter.data) == ("a", T0, {"kind": "enter"})
    assert leave.location == {"type": "Point", "coordinates": [-1, 1]}
    assert (enter.seq, leave.seq) == (1, 2)
    assert enter.event == observation.event == (await receiver.observe(["bus"], East())).event
    assert enter.event != (await receiver.observe("tram", East())).event
    with pytest.raises(Closed):
        await observation.receive()


@virtual
async def test_what_cannot_be_used_is_counted_and_warned_of_once(cluster, caplog) -> None:
    node = await cluster.node()
    observation = await cluster.receiver(node).observe("*", Echo(), on_gap=id)
    source = cluster.source(node)
    await source.advertise("floor", crs="hall")
    await report(source, "a", 10)
    assert len(await take(observation, 1)) == 1
    for _ in range(2):
        await report(source, "a", 11, (0, 0))
        await report(source, "a", 9)
        await report(source, None, 11)
        await report(source, "a", 11, None)
        await source.publish("floor", key="a", location=IN)
    await report(source, "a", 10, {"type": "LineString", "coordinates": [[4, 0], [5, 0], [6, 0]]})
    assert [one.data["x"] for one in await drain(observation, 2)] == [5]
    counts = {"no_fix": 2, "late": 2, "no_key": 2, "no_location": 2, "other_crs": 2, "ahead": 0}
    assert observation.skipped == counts
    assert caplog.text.count("the detector Echo skipped") == 5


@virtual
async def test_a_slow_reader_and_cancelled_reads_lose_nothing(cluster, monkeypatch) -> None:
    monkeypatch.setattr(processor, "MAX_UNREAD", 5)
    node = await cluster.node()
    observation = await cluster.receiver(node).observe("bus", Echo())
    source, got = cluster.source(node), []
    for second in range(40):
        await report(source, "a", second)
        await asyncio.sleep(0.01)
    while len(got) < 40:
        reading = asyncio.create_task(observation.receive())
        for _ in range(len(got) % 2 + 1):
            await asyncio.sleep(0)
        if not reading.cancel():
            got.append(reading.result())
        else:
            got.append(await observation.receive())
    assert seconds(got) == list(range(40))


@virtual
async def test_gaps_keep_their_place(cluster, tmp_path) -> None:
    node = await cluster.node()
    source, receiver, items = cluster.source(node), cluster.receiver(node), []
    await report(source, "a", 0)
    await source.publish("bus", key="a", location=IN, lifetime=0.1)
    await report(source, "a", 2)
    await asyncio.sleep(1)
    options = {"start": "retained", "checkpoint": tmp_path / "state", "on_gap": items.append}
    async with await receiver.observe("bus", Echo(), **options):
        await asyncio.sleep(1)
    observation = await receiver.observe("bus", Echo(), items.append, **options)
    await observation.finish()
    assert [isinstance(item, Gap) for item in items] == [False, True, False]


@virtual
async def test_finishing_closes_what_is_open_and_ends_the_reading(cluster) -> None:
    node = await cluster.node()
    observation = await cluster.receiver(node).observe("bus", East(), lateness=30)
    source = cluster.source(node)
    await report(source, "a", 0)
    await source.flush()
    await observation.finish()
    assert told([one async for one in observation]) == ["enter a", "ended a"]


@virtual
async def test_a_detector_that_raises_stops_after_what_it_had_found(cluster, error_log) -> None:
    class Faulty(Echo):
        def update(self, position):
            return super().update(position) if position.key == "a" else 1 / 0

    node = await cluster.node()
    observation = await cluster.receiver(node).observe("bus", Faulty())
    source = cluster.source(node)
    await report(source, "a", 0)
    await report(source, "b", 1)
    assert (await observation.receive()).key == "a"
    with pytest.raises(NexusNotifyError, match="detector Faulty failed with ZeroDivisionError"):
        await observation.receive()
    assert error_log.claim("has ended")


@virtual
async def test_wrong_arguments_are_refused(cluster) -> None:
    receiver = cluster.receiver(await cluster.node())
    with pytest.raises(InvalidArgument, match="give an instance"):
        await receiver.observe("bus", East)
    with pytest.raises(InvalidArgument, match="lateness"):
        await receiver.observe("bus", East(), lateness=-1)


@pytest.mark.parametrize("checkpoint", [False, True], ids=["plain", "checkpoint"])
def test_blocking_programs_observe_too(tmp_path, checkpoint) -> None:
    called = []
    with (
        sync.NotificationNode() as node,
        sync.NotificationReceiver(node) as receiver,
        sync.NotificationSource(node) as source,
    ):
        paths = [tmp_path / name if checkpoint else None for name in "ab"]
        read = receiver.observe("bus", East(), checkpoint=paths[0])
        calling = receiver.observe("bus", East(), called.append, checkpoint=paths[1])
        source.publish("bus", key="a", location=IN)
        source.flush()
        assert told([read.receive(PATIENCE_S)]) == ["enter a"]
        read.finish()
        calling.finish()
        assert told(read) == ["ended a"]
        assert told(called) == ["enter a", "ended a"]
        assert not any(read.skipped.values())


@virtual
async def test_collected_circles_and_partial_heights_are_positions(cluster) -> None:
    node = await cluster.node()
    observation = await cluster.receiver(node).observe("bus", Echo())
    source = cluster.source(node)
    circle = {"type": "Circle", "coordinates": [3, 0], "radius": 5}
    await report(source, "a", 0, {"type": "GeometryCollection", "geometries": [circle]})
    await report(source, "a", 1, {"type": "LineString", "coordinates": [[4, 0], [5, 0, 9], [6, 0]]})
    assert [one.data["x"] for one in await drain(observation, 2)] == [3, 5]
