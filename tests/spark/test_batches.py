"""The driver's and the workers' parts, called as Spark calls them, in virtual time."""

import asyncio
import json
import random
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from nexusnotify import NexusNotifyError, NodeUnreachable, NotificationSource, Timeout
from nexusnotify.environment import current_environment
from nexusnotify.model import time_at
from nexusnotify.spark.offsets import Offset, Span
from nexusnotify.spark.options import reading
from nexusnotify.spark.planner import BatchPlanner
from nexusnotify.spark.share import Share, ShareReader, shares
from nexusnotify.tasks import now
from tests.storage.disks import Disks, at
from tests.support import virtual

FAR = pytest.mark.parametrize("far", [0, 1], ids=["one node", "two nodes"])


class Query:
    """Spark's loop. Its offsets pass through JSON, as they do through a checkpoint."""

    def __init__(self, node, offset=None, **options):
        options = {"node": node.urls[0], "pattern": "bus/*", "shards": 3, **options}
        self.reading = reading({name: str(value) for name, value in options.items()})
        self.planner = BatchPlanner(self.reading)
        self.start = self.end = offset or Offset()
        self.gaps = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.planner.close()

    async def plan(self, **how):
        self.start = self.end
        stored = json.dumps((await self.planner.latest(self.start, **how)).stored())
        self.end = Offset.parse(json.loads(stored))

    async def run(self):
        await self.planner.hold_batch(self.start, self.end)
        rows = []
        for share in shares(self.start, self.end, self.reading.shards, self.planner.neighbours):
            async with opened(self.reading, share) as reader:
                while any(found := await reader.read()):
                    rows += found[0]
                    self.gaps += found[1]
        return sorted(row.data for row in rows)

    async def batch(self, **how):
        await self.plan(**how)
        return await self.run()


@asynccontextmanager
async def opened(options, share):
    reader = ShareReader(options, share)
    try:
        yield reader
    finally:
        await reader.close()


async def publish(source, numbers, event="bus/1", **fields):
    for number in numbers:
        await source.publish(event, number, key=str(number % 7), **fields)
    await asyncio.sleep(0.05)


@FAR
@pytest.mark.parametrize("shards", [1, 3])
@virtual
async def test_a_batch_has_what_came_since_the_last_at_once_and_again(cluster, far, shards):
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[far])
    await publish(source, [-1])
    await asyncio.sleep(1)
    async with Query(nodes[0], shards=shards) as query:
        assert await query.batch() == []
        for first in (0, 100, 200):
            await publish(source, range(first, first + 100))
            await publish(source, [-2], "tram/1")
            began = now()
            await query.plan()
            await publish(source, [-3], "tram/1")
            assert await query.run() == list(range(first, first + 100))
            assert now() - began < 1
        await publish(source, range(300, 400))
        assert await query.run() == list(range(200, 300))


@virtual
async def test_workers_at_another_node_pass_what_is_not_for_them(cluster):
    nodes = await cluster.nodes(3)
    source = cluster.source(nodes[0])
    await cluster.receiver(nodes[1]).subscribe("bus/*", shard=(0, 3))
    async with Query(nodes[0]) as query, Query(nodes[1]) as workers:
        await query.batch()
        for numbers in ([1, 2], [], [3]):
            await publish(source, numbers)
            await publish(source, [-1], "tram/1")
            await query.plan()
            workers.start, workers.end = query.start, query.end
            assert await workers.run() == numbers


@virtual
async def test_an_idle_stream_makes_no_batches_but_keeps_its_cursor_young(cluster):
    node = await cluster.node()
    async with Query(node) as query:
        await query.batch()
        await query.plan()
        assert query.end == query.start
        await asyncio.sleep(46)
        await query.plan()
        assert query.end.decoded().time - query.start.decoded().time == pytest.approx(45, abs=1)
        assert shares(query.start, query.end, 3, None) == []


@FAR
@pytest.mark.parametrize("start", ["now", "retained", "cursor"])
@virtual
async def test_the_first_batch_is_the_same_after_a_restart(cluster, far, start):
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[far], buffer_bytes=4096)
    await publish(source, range(-1000, 0), "bus/evicted")
    await source.flush()
    await publish(source, [0])
    subscription = await cluster.receiver(nodes[0]).subscribe("bus/1", start="retained")
    await subscription.receive(timeout=1)
    given = subscription.cursor if start == "cursor" else start
    await publish(source, [1, 2])
    await asyncio.sleep(1)
    async with Query(nodes[0], start=given) as query:
        rows = await query.batch(thorough=True)
    assert rows[-3:] == {"now": [], "retained": [0, 1, 2], "cursor": [1, 2]}[start]
    await publish(source, [3])
    async with Query(nodes[0], start=given) as again:
        again.end = query.end
        assert [row for row in await again.run() if row >= 0] == [row for row in rows if row >= 0]
        assert await again.batch() == [3]


@FAR
@virtual
async def test_sources_come_and_go_between_batches_and_runs(cluster, far):
    nodes = await cluster.nodes(2, retention=20)

    async def visit(numbers):
        async with cluster.source(nodes[far]) as source:
            await publish(source, numbers)
            await publish(source, [-1], "tram/1")

    async with Query(nodes[0]) as query:
        await query.batch()
        await visit([1, 2])
        assert await query.batch() == [1, 2]
    await visit([3])
    async with Query(nodes[0], query.end) as query:
        assert await query.batch(thorough=True) == [3]
        await asyncio.sleep(45)
        assert await query.batch() == []
        assert query.end.decoded().places == {}


@FAR
@virtual
async def test_a_source_that_goes_on_with_other_events_is_let_go_until_it_matches_again(
    cluster, far
):
    nodes = await cluster.nodes(2, retention=10)
    source, rows = cluster.source(nodes[far]), []
    async with Query(nodes[0], shards=1, allow_gaps=True) as query:
        await query.batch()
        for number in (1, 2):
            await publish(source, [number])
            await source.unadvertise("bus/1")
            for _ in range(30):
                await publish(source, [-1], "tram/1")
                await query.plan()
                await asyncio.sleep(1)
                rows += await query.run()
    assert rows == [1, 2]
    assert query.gaps == []


@virtual
async def test_a_source_that_came_and_expired_between_two_batches_is_a_gap(cluster):
    node = await cluster.node(retention=10)
    async with Query(node, allow_gaps=True, shards=1) as query:
        await query.batch()
        for _ in range(2):
            async with cluster.source(node) as source:
                await publish(source, [1, 2])
            await asyncio.sleep(60)
        assert await query.batch() == []
    assert [(gap.first, gap.last, gap.reason[:4]) for gap in query.gaps] == [(1, 2, "lost")] * 2


@FAR
@virtual
async def test_filters_apply_and_a_source_out_of_reach_is_not_awaited(cluster, far):
    nodes = await cluster.nodes(3)
    near, away = cluster.source(nodes[far]), cluster.source(nodes[2])
    await near.advertise("bus/1", units={"value": "m"})
    await away.advertise("bus/2", area={"type": "Circle", "coordinates": [50, 50], "radius": 99})
    area = {"type": "Circle", "coordinates": [0, 0], "radius": 1000}
    async with Query(nodes[0], area=area, where="value > 150", units={"value": "cm"}) as query:
        await query.batch()
        await publish(away, [9], "bus/2", location=(50, 50))
        for value, location in ((1, (0, 0)), (2, (0, 0)), (3, (1, 1))):
            await near.publish("bus/1", {"value": value}, location=location)
        await near.flush()
        assert await query.batch() == [{"value": 200}]


@FAR
@virtual
async def test_a_source_waits_for_what_spark_has_not_committed(cluster, far):
    nodes = await cluster.nodes(2)
    source, rows = cluster.source(nodes[far], buffer_bytes=16 * 1024), []
    async with Query(nodes[0]) as query:
        await query.batch()
        publishing = asyncio.create_task(publish(source, range(5000)))
        while len(rows) < 5000:
            await query.plan()
            await asyncio.sleep(1.5)
            rows += await query.run()
        await publishing
    assert sorted(rows) == list(range(5000))


@FAR
@virtual
async def test_a_stalled_query_holds_a_source_only_for_its_hold_and_no_flush(cluster, far):
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[far], buffer_bytes=16 * 1024)
    await publish(source, [0])
    async with Query(nodes[0], where="key <> '1'") as query:
        await query.batch()
        await query.batch()
        began = now()
        await publish(source, [2])
        await source.flush()
        assert now() - began < 0.5
        await publish(source, range(5000))
        assert 4 < now() - began < 7


@virtual
async def test_the_driver_is_sent_no_data(cluster):
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[1])
    async with Query(nodes[0]) as query:
        await query.batch()
        for _ in range(200):
            await source.publish("bus/1", bytes(10_000))
        await source.flush()
        await query.plan()
        assert [place.seq for place in query.end.decoded().places.values()] == [200]
        links = [link for link in nodes[0].status()["links"] if link["role"] == "receiver"]
        assert 0 < sum(link["sent_bytes"] for link in links) < 50_000


@FAR
@virtual
async def test_an_overrun_fails_the_batch_or_is_accounted_for(cluster, far):
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[far], buffer_bytes=4096, hold=0)
    async with Query(nodes[0]) as query:
        await query.batch()
        for first in range(1, 1001, 20):
            await publish(source, range(first, first + 20))
        with pytest.raises(NexusNotifyError, match=r"gap: numbers 1 to .*overrun.*allow_gaps"):
            await query.batch()
    async with Query(nodes[0], allow_gaps=True, shards=1) as allowed:
        allowed.start, allowed.end = query.start, query.end
        rows = await allowed.run()
    missed = [seq for gap in allowed.gaps for seq in range(gap.first, gap.last + 1)]
    assert missed + rows == list(range(1, 1001))
    assert rows


@FAR
@virtual
async def test_a_lost_source_fails_the_query_or_is_one_gap(cluster, far):
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[far])
    async with Query(nodes[0]) as query:
        await query.batch()
        await publish(source, [1, 2])
        await source._publisher.connection.close()
        await asyncio.sleep(20)
        with pytest.raises(NexusNotifyError, match=r"numbers 3 onwards .*lost"):
            await query.batch()
    async with Query(nodes[0], query.end, allow_gaps=True) as query:
        rows = [row for _ in range(100) for row in await query.batch()]
    assert rows == [1, 2]
    assert [(gap.source, gap.first, gap.last) for gap in query.gaps] == [(source.id, 3, None)]
    async with Query(nodes[0], query.end) as query:
        await query.batch()
        await asyncio.sleep(20)
        assert await query.batch() == []


@virtual
async def test_a_checkpoint_older_than_the_logs_is_a_gap(cluster):
    node = await cluster.node()
    async with Query(node) as first:
        await first.batch()
    await asyncio.sleep(301)
    async with Query(node, first.end) as query:
        with pytest.raises(NexusNotifyError, match="expired: the cursor is 301 s old"):
            await query.batch()
    async with Query(node, first.end, allow_gaps=True) as query:
        await query.batch()
        await query.batch()
    assert [gap.source for gap in query.gaps] == [""]


@pytest.mark.parametrize("seed", range(6))
@virtual
async def test_killed_nodes_lose_nothing(cluster, seed):
    rng, nodes, rows = random.Random(seed), await cluster.nodes(4), []
    sources = [cluster.source(node, buffer_bytes=16 * 1024) for node in nodes[:2]]

    async def steadily(source, first):
        for number in range(first, first + 2000, 20):
            await publish(source, range(number, number + 20))
            await publish(source, [-1], "tram/1")

    async def kill():
        for node in rng.sample(nodes[:2], 2):
            await asyncio.sleep(rng.uniform(0.5, 2.5))
            await node._crash()

    async with Query(nodes[0]) as query:
        await query.batch()
        work = asyncio.gather(steadily(sources[0], 0), steadily(sources[1], 2000), kill())
        while len(rows) < 4000:
            await query.plan()
            await asyncio.sleep(rng.random() / 2)
            rows += await query.run()
        await work
    assert sorted(rows) == list(range(4000))


@virtual
async def test_a_worker_does_not_wait_for_ever(cluster):
    node = await cluster.node()
    source = cluster.source(node)
    await publish(source, [1])
    options = reading({"node": node.urls[0], "pattern": "bus/*", "timeout": "5"})
    share = Share(0, {bytes.fromhex(source.id): Span(1, 2)})
    async with opened(options, share) as reader:
        with pytest.raises(
            Timeout, match="has stayed at 1 for 5 s, and the batch needs it up to 2"
        ):
            await reader.read()
        await node._crash()
        with pytest.raises(NodeUnreachable):
            await reader.read()


@FAR
@virtual
async def test_ended_sources_are_in_the_offset_of_one_batch(cluster, far, monkeypatch):
    monkeypatch.setitem(shares.__globals__, "_SOURCES_AT_ONCE", 30)
    nodes = await cluster.nodes(2)
    async with Query(nodes[0]) as query:
        await query.batch()
        for number in range(100):
            async with cluster.source(nodes[far]) as source:
                await source.publish("bus/1", number)
        assert await query.batch() == list(range(100))
        await publish(cluster.source(nodes[far]), [100])
        assert await query.batch() == [100]
        assert len(json.dumps(query.end.stored())) < 300
    async with Query(nodes[0], query.end) as query:
        assert await query.batch(thorough=True) == []


@pytest.mark.parametrize("ending", ["close", "_crash"])
@virtual
async def test_a_batch_is_the_same_once_its_sources_have_moved(cluster, ending):
    nodes = await cluster.nodes(3)
    source = cluster.source(nodes[1])
    async with Query(nodes[0]) as query:
        await query.batch()
        await publish(source, range(10))
        await query.batch()
        await publish(source, range(10, 20))
        assert await query.batch() == list(range(10, 20))
        await publish(source, range(20, 30))
        await getattr(nodes[1], ending)()
        assert await query.run() == list(range(10, 20))
        assert await query.batch() == list(range(20, 30))


@virtual
async def test_the_log_of_an_ended_source_is_read_once_though_it_is_handed_over(cluster):
    nodes = await cluster.nodes(2)
    async with Query(nodes[0]) as query:
        await query.batch()
        for number in (1, 2):
            async with cluster.source(nodes[1]) as source:
                await publish(source, [number])
            assert await query.batch() == [number]
        await nodes[1].close()
        await asyncio.sleep(20)
        assert await query.run() == [2]
        assert await query.batch() == []


@FAR
@virtual
async def test_available_now_takes_a_long_backlog_whole(cluster, far):
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[far])
    await cluster.receiver(nodes[0]).subscribe("tram/*")
    await publish(source, [-1], "tram/1")
    async with Query(nodes[0]) as query:
        await query.batch()
    for number in range(3000):
        await source.publish("bus/1", number)
        await asyncio.sleep(0.01)
    async with Query(nodes[0], query.end, shards=1) as query:
        assert await query.batch(thorough=True) == list(range(3000))


@FAR
@virtual
async def test_a_source_waits_its_hold_for_each_batch(cluster, far):
    nodes = await cluster.nodes(2)
    source, rows = cluster.source(nodes[far], buffer_bytes=16 * 1024), []
    async with Query(nodes[0], shards=1) as query:
        await query.batch()
        publishing = asyncio.create_task(publish(source, range(5000)))
        while len(rows) < 5000:
            await query.plan()
            await asyncio.sleep(4)
            rows += await query.run()
        await publishing
    assert sorted(rows) == list(range(5000))


@FAR
@virtual
async def test_a_source_waits_for_a_batch_that_is_run_after_a_restart(cluster, far):
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[far], buffer_bytes=16 * 1024)
    async with Query(nodes[0]) as query:
        await query.batch()
        await publish(source, range(100))
        await query.plan()
    async with Query(nodes[0]) as again:
        again.start, again.end = query.start, query.end
        await again.planner.hold_batch(again.start, again.end)
        publishing = asyncio.create_task(publish(source, range(100, 3000)))
        await asyncio.sleep(2)
        rows = await again.run()
        assert rows == list(range(100))
        while len(rows) < 3000:
            rows += await again.batch()
        await publishing
    assert rows == list(range(3000))


@FAR
@virtual
async def test_what_a_filter_keeps_out_neither_holds_a_source_nor_is_a_gap(cluster, far):
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[far], buffer_bytes=16 * 1024)
    async with Query(nodes[0], where="key = 'none'") as query:
        await query.batch()
        began, publishing = now(), asyncio.create_task(publish(source, range(3000)))
        while not publishing.done():
            assert await query.batch() == []
        assert now() - began < 4
        await query.batch()
    await source.publish("bus/1", 1, key="none")
    await source.flush()
    async with Query(nodes[0], query.end, where="key = 'none'") as query:
        assert await query.batch(thorough=True) == [1]


@virtual
async def test_a_query_starts_from_a_cursor_that_is_past_the_latest_values(cluster):
    node = await cluster.node()
    source = cluster.source(node)
    await publish(source, [1])
    subscription = await cluster.receiver(node).subscribe("bus/*", start="last")
    await subscription.receive(timeout=1)
    await asyncio.sleep(1)
    given = subscription.cursor
    await publish(source, [2])
    async with Query(node, start=given) as query:
        assert await query.batch() == [2]


@FAR
@pytest.mark.parametrize("start", ["10m", "time"])
@virtual
async def test_a_start_at_a_time_gives_the_same_rows_when_it_is_run_again(cluster, far, start):
    nodes, present = await cluster.nodes(2), time_at(int(current_environment().wall_time() * 1e6))
    source = cluster.source(nodes[far])

    async def publish_ago(*minutes):
        for one in minutes:
            await publish(source, [one], time=present - timedelta(minutes=one))

    await publish_ago(30, 9, 20, 8, 40, 7, 50)
    await asyncio.sleep(1)
    start = (present - timedelta(minutes=10)).isoformat() if start == "time" else start
    async with Query(nodes[0], start=start) as query:
        assert await query.batch(thorough=True) == [7, 8, 9]
    await asyncio.sleep(120)
    async with Query(nodes[0], start=start) as again:
        again.end = query.end
        assert await again.run() == [7, 8, 9]
        await publish_ago(6, 60, 9.5)
        assert await again.batch(thorough=True) == [6, 9.5]
    assert query.gaps == again.gaps == []


async def test_a_start_at_a_time_reads_what_the_nodes_have_stored(cluster, tmp_path):
    disks = Disks(cluster, tmp_path)
    for name, seconds in ("a", range(0, 20, 2)), ("b", range(1, 20, 2)):
        async with NotificationSource(await disks.start(name)) as source:
            for second in seconds:
                await source.publish("bus/1", second, key=str(second), time=at(second))
    for name in "ab":
        await disks.restart(name)
    await asyncio.sleep(0.4)
    async with Query(disks.nodes["a"], start=at(7).isoformat()) as query:
        rows = []
        while len(rows) < 13:
            rows += await query.batch(thorough=True)
        assert (sorted(rows), query.gaps) == (list(range(7, 20)), [])
