"""Where a subscription starts: from the latest values, from what is retained, or from a cursor."""

import asyncio
import zlib

import pytest

from nexusnotify import Gap, InvalidArgument, InvalidCursor, Timeout
from tests.support import Transcript, drain, numbers_in, take, take_data, until, virtual

BOTH_PATHS = pytest.mark.parametrize("at", [0, 1], ids=["same node", "other node"])


async def nothing_more(subscription) -> None:
    with pytest.raises(Timeout):
        await subscription.receive(1)


@BOTH_PATHS
@virtual
async def test_now_leaves_out_what_came_well_before(cluster, at) -> None:
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[0])
    await source.publish("e", "old")
    await asyncio.sleep(1)
    subscription = await cluster.receiver(nodes[at]).subscribe("e")
    await source.publish("e", "new")
    assert await take_data(subscription, 1) == ["new"]


@BOTH_PATHS
@virtual
async def test_last_gives_the_latest_per_event_and_key_then_goes_live(cluster, at) -> None:
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[0], buffer_bytes=2048)
    await source.publish("door/1", "shut", headers={"by": "wind"})
    for number in range(200):  # the log turns over, and the latest values outlive it
        await source.publish("bus", number, key=f"bus-{number % 2}")
        await source.publish("other", number)
    await asyncio.sleep(1)
    seen = await Transcript.of(cluster.receiver(nodes[at]), ["door/*", "bus"], start="last")
    await source.publish("door/1", "open")
    await seen.read_to(402)
    assert [(one.event, one.key, one.data, one.seq) for one in seen.items] == [
        ("door/1", None, "shut", 1),
        ("bus", "bus-0", 198, 398),
        ("bus", "bus-1", 199, 400),
        ("door/1", None, "open", 402),
    ]
    assert seen.items[0].headers == {"by": "wind"}


@BOTH_PATHS
@virtual
async def test_last_comes_in_pages_through_a_small_queue(cluster, at) -> None:
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[0])
    for number in range(600):
        await source.publish("e", number, key=str(number % 300))
    await asyncio.sleep(1)
    subscription = await cluster.receiver(nodes[at], buffer_bytes=2048).subscribe("e", start="last")
    assert await take_data(subscription, 300) == list(range(300, 600))
    await nothing_more(subscription)


@virtual
async def test_last_has_what_ended_and_nothing_of_what_was_unadvertised_or_expired(cluster) -> None:
    node = await cluster.node()
    live, ended = cluster.source(node), cluster.source(node)
    await live.publish("e/withdrawn", 1)
    await live.publish("e/expired", 2, lifetime=0.5)
    await live.publish("e/kept", 3)
    await live.unadvertise("e/withdrawn")
    await ended.publish("e/ended", 4)
    await ended.close()
    await asyncio.sleep(1)
    subscription = await cluster.receiver(node).subscribe("e/*", start="last")
    assert sorted(await take_data(subscription, 2)) == [3, 4]
    await nothing_more(subscription)


@virtual
async def test_last_survives_the_loss_of_the_sources_node(cluster) -> None:
    first, second = await cluster.nodes(2)
    source = cluster.source(first, buffer_bytes=1024)
    await source.publish("state", "on")
    for number in range(100):
        await source.publish("noise", number)
    await source.flush()
    await first._crash()
    await asyncio.sleep(1)
    subscription = await cluster.receiver(second).subscribe("state", start="last")
    assert await take_data(subscription, 1) == ["on"]


@BOTH_PATHS
@virtual
async def test_retained_gives_what_the_log_holds_even_of_an_ended_source(cluster, at) -> None:
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[0], buffer_bytes=8192)
    for number in range(500):
        await source.publish("e", number)
    await source.close()
    await asyncio.sleep(1)
    seen = await Transcript.of(cluster.receiver(nodes[at]), "e", start="retained")
    await seen.read_to(500)
    assert not seen.gaps
    assert 1 < seen.seqs[0] < 400
    assert seen.seqs == list(range(seen.seqs[0], 501))


@virtual
async def test_a_trickles_log_is_whole_after_it_was_joined_and_uploaded_again(cluster) -> None:
    first, second = await cluster.nodes(2)
    source = cluster.source(first)
    for number in range(500):
        await source.publish(f"e/{number % 3}", number, key=str(number) if number % 5 else None)
        await asyncio.sleep(0.001)
    await source.flush()
    before = first.status()["sources"][0]["buffered_bytes"]
    await first._crash()
    subscription = await cluster.receiver(second).subscribe("e/*", start="retained")
    got = [(one.event, one.data, one.key) for one in await take(subscription, 500)]
    assert got == [(f"e/{n % 3}", n, str(n) if n % 5 else None) for n in range(500)]
    assert second.status()["sources"][0]["buffered_bytes"] < before / 3


@pytest.mark.parametrize("taken", [0, 1, 127, 128, 300, 599, 600])
@virtual
async def test_a_cursor_covers_exactly_what_was_handed_over(cluster, taken) -> None:
    nodes = await cluster.nodes(3)
    sources = [cluster.source(node) for node in nodes[:2]]
    for source in sources:
        await source.publish("e", "before")
    await asyncio.sleep(1)
    subscription = await cluster.receiver(nodes[2]).subscribe("e")
    for number in range(300):
        for source in sources:
            await source.publish("e", number)
            await source.publish("unwanted", number)
    await asyncio.sleep(1)
    got = await take(subscription, taken)
    cursor = subscription.cursor
    await subscription.unsubscribe()
    assert subscription.cursor == cursor
    resumed = await cluster.receiver(nodes[0]).subscribe("e", start=cursor)
    got += await take(resumed, 600 - taken)
    for source in sources:
        assert [one.data for one in got if one.source == source.id] == list(range(300))
    await nothing_more(resumed)


@virtual
async def test_a_source_that_a_cursor_does_not_list_starts_at_1(cluster) -> None:
    nodes = await cluster.nodes(2)
    async with await cluster.receiver(nodes[0]).subscribe("e") as subscription:
        cursor = subscription.cursor
    source = cluster.source(nodes[1], buffer_bytes=2048)
    for number in range(200):
        await source.publish("e", number)
    await source.close()
    seen = await Transcript.of(cluster.receiver(nodes[0]), "e", start=cursor)
    await seen.read_to(200)
    assert [gap.first for gap in seen.gaps] == [1]
    assert seen.accounted() == list(range(1, 201))


@virtual
async def test_an_idle_cursor_has_no_gap_when_only_other_events_were_evicted(cluster) -> None:
    nodes = await cluster.nodes(2)
    source = cluster.source(nodes[0], buffer_bytes=2048)
    async with await cluster.receiver(nodes[1]).subscribe("rare") as subscription:
        await source.publish("rare", 1)
        await source.publish("busy", 0)  # in the same batch
        await subscription.receive(5)
    for number in range(500):
        await source.publish("busy", number)
    await source.publish("rare", 2)
    seen = await Transcript.of(cluster.receiver(nodes[1]), "rare", start=subscription.cursor)
    await seen.read_to(503)
    assert [one.data for one in seen.items] == [2]


@virtual
async def test_a_listed_source_whose_log_is_gone_is_an_open_gap(cluster) -> None:
    node = await cluster.node(retention=2, lease=1)
    source = cluster.source(node)
    async with await cluster.receiver(node).subscribe("e") as subscription:
        await source.publish("e", 1)
        await subscription.receive(5)
    await source.publish("e", 2)
    await source.close()
    await until(lambda: not node.status()["sources"])
    await asyncio.sleep(4)  # until then the node can still say what is missing
    seen = await Transcript.of(cluster.receiver(node), "e", start=subscription.cursor)
    with pytest.raises(Timeout):
        await seen.subscription.receive(5)
    gaps = [(gap.source, gap.first, gap.last) for gap in seen.gaps]
    assert gaps == [("", 1, None), (source.id, 2, None)]  # the cursor is too old as well


async def test_a_cursor_of_the_first_format_still_reads(cluster, node) -> None:
    sample = (
        "c1.Ikh_sJLPAAABi8_laACTlMQQYWFhYWFhYWFhYWFhYWFhYQcAAJTEEGJiY"
        "mJiYmJiYmJiYmJiYmLNASwBAJTEEGNjY2NjY2NjY2NjY2NjY2POAAERcAIA"
    )
    subscription = await cluster.receiver(node).subscribe("e", start=sample)
    assert numbers_in(subscription.cursor) == {b"a" * 16: 7, b"b" * 16: 300, b"c" * 16: 70_000}


@pytest.mark.parametrize("start", ["", "NOW", "latest", "c1.", "c1.AAAA", "c1.é", "c0.AAAAAAAA"])
async def test_a_start_that_is_no_cursor_is_refused(cluster, node, start) -> None:
    with pytest.raises(InvalidCursor, match="'now', 'last', 'retained'"):
        await cluster.receiver(node).subscribe("e", start=start)


async def test_a_cursor_that_is_cut_altered_or_from_the_future_is_refused(cluster, node) -> None:
    receiver = cluster.receiver(node)
    await cluster.source(node).advertise("e")
    cursor = (await receiver.subscribe("e")).cursor
    damaged = [cursor[:length] for length in range(len(cursor))]
    damaged += [
        f"{cursor[:at]}{'A' if c != 'A' else 'B'}{cursor[at + 1 :]}"
        for at, c in enumerate(cursor[:-1])
    ]
    for text in damaged:
        with pytest.raises(InvalidCursor):
            await receiver.subscribe("e", start=text)
    with pytest.raises(InvalidCursor, match="upgrade"):
        await receiver.subscribe("e", start="c3" + cursor[2:])


@BOTH_PATHS
@virtual
async def test_shards_split_by_the_crc_of_the_key_or_else_the_event(cluster, at) -> None:
    nodes = await cluster.nodes(2)
    receiver, source = cluster.receiver(nodes[at]), cluster.source(nodes[0])
    shards = [await receiver.subscribe("e/*", shard=(index, 3)) for index in range(3)]
    names = [(f"e/{number % 7}", f"k{number}" if number % 2 else None) for number in range(300)]
    for event, key in names:
        await source.publish(event, key=key)
    for index, shard in enumerate(shards):
        share = [(e, key) for e, key in names if zlib.crc32((key or e).encode()) % 3 == index]
        assert [(one.event, one.key) for one in await take(shard, len(share))] == share
        await nothing_more(shard)


@virtual
async def test_a_shard_has_no_gap_when_only_other_shares_were_evicted(cluster) -> None:
    nodes = await cluster.nodes(3)
    source = cluster.source(nodes[0], buffer_bytes=2048)
    mine, other = "d", "a"
    assert (zlib.crc32(b"d") % 2, zlib.crc32(b"a") % 2) == (0, 1)
    seen = await Transcript.of(cluster.receiver(nodes[1]), "e", shard=(0, 2))
    for number in range(500):
        await source.publish("e", number, key=other)
    await source.flush()
    await nodes[1]._crash()
    await source.publish("e", key=mine)
    await seen.read_to(501)
    assert not any(isinstance(item, Gap) for item in seen.items)


@pytest.mark.parametrize("shard", [(2, 2), (-1, 2), (0, 0), 3, (0.0, 2), "01", (0, 1, 2)])
async def test_a_wrong_shard_is_refused(cluster, node, shard) -> None:
    with pytest.raises(InvalidArgument, match=r"give \(i, n\)"):
        await cluster.receiver(node).subscribe("e", shard=shard)


@pytest.mark.parametrize("how", ["a crash", "a cursor"])
@virtual
async def test_last_carries_on_with_the_latest_values_after(cluster, how) -> None:
    nodes = await cluster.nodes(3, retention=5)
    source = cluster.source(nodes[0])
    for number in range(1000):
        await source.publish("e", number, key=str(number % 500))
    await asyncio.sleep(20)
    seen = await Transcript.of(cluster.receiver(nodes[1], buffer_bytes=4096), "e", start="last")
    got = await take(seen.subscription, 1)
    if how == "a crash":
        await nodes[1]._crash()
    else:
        seen = await Transcript.of(cluster.receiver(nodes[2]), "e", start=seen.subscription.cursor)
    got += await drain(seen.subscription, 20)
    assert ([one.data for one in got], seen.gaps) == (list(range(500, 1000)), [])


@virtual
async def test_a_vanished_source_does_not_delay_the_latest_values_of_others(cluster) -> None:
    node = await cluster.node()
    dead, live = cluster.source(node), cluster.source(node)
    for source in (dead, live):
        await source.publish("e", source.id)
        await source.flush()
    await dead._publisher.connection.close()
    await asyncio.sleep(1)
    subscription = await cluster.receiver(node, buffer_bytes=1024).subscribe("e", start="last")
    assert (await subscription.receive(1)).data == live.id


@BOTH_PATHS
@pytest.mark.parametrize("published", [0, 1])
@virtual
async def test_a_source_that_unadvertised_is_not_missed_on_resuming(cluster, at, published) -> None:
    nodes = await cluster.nodes(2, retention=5)
    source = cluster.source(nodes[0])
    subscription = await cluster.receiver(nodes[at]).subscribe("e")
    await source.advertise("e")
    for _ in range(published):
        await source.publish("e")
    await asyncio.sleep(1)
    await source.unadvertise("e")
    await drain(subscription, 20)
    seen = await Transcript.of(cluster.receiver(nodes[at]), "e", start=subscription.cursor)
    await drain(seen.subscription, 40)
    await source.publish("e", "again")
    assert (await take_data(seen.subscription, 1), seen.gaps) == (["again"], [])
