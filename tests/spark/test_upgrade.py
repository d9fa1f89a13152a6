"""A query whose checkpoint has offsets of version 1 goes on with no loss and no repeat."""

import asyncio
import base64
import zlib

import msgspec

from nexusnotify.spark.offsets import Offset
from nexusnotify.wire.messages import State
from tests.spark.test_batches import FAR, Query, publish
from tests.support import virtual


async def released(node, places, begins=()):
    """An offset as the first release wrote it, with a cursor that is current."""
    async with Query(node) as query:
        await query.plan()
    sources = [(bytes.fromhex(one.id), seq, state, 0) for one, (seq, state) in places.items()]
    body = msgspec.msgpack.encode((round(query.end.decoded().time * 1000), sources))
    text = base64.urlsafe_b64encode(zlib.crc32(body).to_bytes(4) + body).rstrip(b"=").decode()
    begins = {one.id: seq for one, seq in dict(begins).items()}
    return Offset.parse({"version": 1, "cursor": f"c1.{text}", "begins": begins, "gaps": []})


@FAR
@virtual
async def test_an_unfinished_batch_is_run_again_and_the_query_goes_on(cluster, far):
    nodes = await cluster.nodes(2)
    old, new, done, ending, later = (cluster.source(nodes[far]) for _ in range(5))
    for source, first in ((old, 10), (new, 20), (done, 30), (ending, 40)):
        await publish(source, [first + 1, first + 2])
        await publish(source, [first + 3])
        await publish(source, [-1], "tram/1")  # those spans could end in other events
    await done.close()
    await ending.close()
    live, ended = State.LIVE, State.ENDED
    start = await released(nodes[0], {old: (1, live), done: (4, ended), ending: (2, live)})
    places = {old: (4, live), new: (2, live), done: (4, ended), ending: (4, ended)}
    end = await released(nodes[0], places, {new: 1})
    await publish(later, [51])
    async with Query(nodes[0]) as query:
        query.start, query.end = start, end
        assert await query.run() == [12, 13, 22, 43]
        await publish(old, [15])
        assert await query.batch() == [15, 23, 51]
        assert query.end.version == 2
        await asyncio.sleep(20)
        assert await query.batch() == []


@FAR
@virtual
async def test_what_was_evicted_before_a_source_moved_is_a_gap(cluster, far):
    nodes = await cluster.nodes(3)
    source = cluster.source(nodes[far], buffer_bytes=4096)
    for first in range(1, 1001, 20):
        await publish(source, range(first, first + 20))
    await source.flush()
    await nodes[far]._crash()
    await asyncio.sleep(20)
    async with Query(nodes[2], shards=1, allow_gaps=True) as query:
        query.end = await released(nodes[2], {source: (1000, State.LIVE)})
        rows = await query.run()
    missed = [seq for gap in query.gaps for seq in range(gap.first, gap.last + 1)]
    assert missed + rows == list(range(1, 1001))
    assert missed
    assert rows
