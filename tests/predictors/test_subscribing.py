"""Tolerances through nodes, alone and with the other options of `subscribe`."""

import asyncio
import math
import random

import pytest
import shapely

from nexusnotify import InvalidArgument, LimitExceeded, Timeout, sync
from nexusnotify.limits import KIB, MIB
from nexusnotify.predict.tolerances import Tolerance
from tests.predictors.series import MODELS, Judge, Reading, at, publish, wandering
from tests.support import Transcript, drain, link_bytes, take, take_data, until, virtual

ONE = {"data": Tolerance(1)}
APART = pytest.mark.parametrize("nodes", [1, 2], ids=["one node", "two nodes"])


async def pair(cluster, nodes=2, **options):
    made = await cluster.nodes(nodes)
    return cluster.source(made[0], **options), cluster.receiver(made[-1])


async def send(source, *values, event="level", **options):
    for value in values:
        await source.publish(event, value, **options)
    return await source.flush()


async def got(subscription):
    return [one.data for one in await drain(subscription, 1)]


@pytest.mark.parametrize("model", MODELS)
async def test_the_bound_holds_over_tcp_when_either_node_dies(cluster, model):
    nodes, readings = await cluster.nodes(3), wandering(random.Random(1), 3000)
    readings.append(Reading("end", at(0), 0))
    judge = Judge(readings, 0.1)
    source = cluster.source([*nodes[0].urls, *nodes[2].urls])
    judge.subscription = await cluster.receiver([*nodes[1].urls, *nodes[2].urls]).subscribe(
        "lab/*", judge, tolerance={"level": Tolerance(0.1, model=model)}, on_gap=judge.gaps.append
    )
    for start, node in ((0, nodes[0]), (1000, nodes[1])):
        await publish(source, readings[start : start + 500])
        await source.flush()
        await publish(source, readings[start + 500 : start + 1000])
        await node._crash()
    await publish(source, readings[2000:])
    await until(lambda: judge.sent[-1] == len(readings))
    assert judge.gaps == []
    assert judge.check() > 2400


async def test_withheld_readings_cross_no_link(cluster):
    source, receiver = await pair(cluster)
    subscription = await receiver.subscribe("level", tolerance={"v": Tolerance(1)})
    before = link_bytes(cluster.members[0], "sent")
    await send(source, *({"v": 5 * (n // 1000), "note": "x" * 1000} for n in range(3000)))
    assert [one["v"] for one in await take_data(subscription, 3)] == [0, 5, 10]
    assert link_bytes(cluster.members[0], "sent") - before < 20 * KIB  # of 3 MB


@APART
@virtual
async def test_a_flush_waits_for_what_is_sent_and_a_cursor_passes_the_rest(cluster, nodes):
    source, receiver = await pair(cluster, nodes)
    subscription = await receiver.subscribe("level", tolerance=ONE)
    for value in (0, 10, 20):
        began = asyncio.get_running_loop().time()
        result = await send(source, value, value + 1, value - 1)
        assert (result.delivered, result.overrun) == (1, 0)
        assert asyncio.get_running_loop().time() - began < 0.05
        assert (await subscription.receive(timeout=0)).data == value
        assert (await send(source, value)).delivered == 1
    assert await got(subscription) == []
    resumed = await receiver.subscribe("level", tolerance=ONE, start=subscription.cursor)
    assert resumed.estimate("data") is None
    await send(source, 20.5, 20, 22)
    assert await got(resumed) == [20.5, 22]
    assert await got(subscription) == [22]


@APART
@pytest.mark.parametrize("hold", [0.2, 5])
@virtual
async def test_withheld_readings_neither_hold_the_source_nor_leave_gaps(cluster, nodes, hold):
    source, receiver = await pair(cluster, nodes, buffer_bytes=4 * KIB, hold=hold)
    transcript = await Transcript.of(receiver, "level", tolerance=ONE)
    await send(source, 0)
    for _ in range(30):
        await source.publish("level", 0)
        await source.publish("other", 0)
        await asyncio.sleep(1)
    began = asyncio.get_running_loop().time()
    result = await send(source, *[0] * 5000, 9)
    assert asyncio.get_running_loop().time() - began < 0.1
    assert (result.delivered, result.overrun) == (1, 0)
    await transcript.read_to(5062)
    assert (transcript.seqs, transcript.gaps) == ([1, 5062], [])


@APART
@virtual
async def test_a_reading_comes_at_once_after_any_quiet(cluster, nodes):
    source, receiver = await pair(cluster, nodes)
    subscription = await receiver.subscribe("level", tolerance=ONE)
    for number, quiet_s in enumerate([0, 5, 59.99, 200]):
        await asyncio.sleep(quiet_s)
        await source.publish("level", 5 * number + 0.5 * (number == 0))
        await source.publish("level", 5 * number)
        assert len(await subscription.receive_many(timeout=0.01)) == 1


@APART
@virtual
async def test_a_source_that_closes_is_neither_lost_nor_leaves_models_behind(cluster, nodes):
    source, receiver = await pair(cluster, nodes)
    transcript = await Transcript.of(receiver, "level", tolerance=ONE)
    await send(source, 0, 0, 5, 5)
    await source.close()
    await asyncio.sleep(100)
    assert await got(transcript.subscription) == [0, 5]
    assert transcript.gaps == []
    assert cluster.members[0]._core.budget.lent_bytes == 0
    late = await receiver.subscribe("level", tolerance=ONE, start="retained")
    assert await got(late) == [0, 5]


@virtual
async def test_each_source_event_and_key_is_a_series_of_its_own(cluster):
    source, receiver = await pair(cluster)
    other = cluster.source(cluster.members[1])
    subscription = await receiver.subscribe("*", tolerance=ONE)
    await send(source, 0.1, 0, event="a", key="k")
    await send(source, 0.2, 0, event="a")
    await send(source, 0.3, 0, event="b", key="k")
    await send(other, 0.4, 0, event="a", key="k")
    assert await got(subscription) == [0.1, 0.2, 0.3, 0.4]
    assert subscription.estimate("data") == 0.2
    assert subscription.estimate("data", "k", event="a") == 0.4
    assert subscription.estimate("data", "k", event="a", source=source.id) == 0.1
    assert subscription.estimate("data", "unknown") is None
    with pytest.raises(InvalidArgument, match="has series in 'a' and 'b'; give event="):
        subscription.estimate("data", "k")


@virtual
async def test_an_estimate_rests_on_what_was_handed_over_and_not_on_the_queue(cluster):
    source, receiver = await pair(cluster)
    subscription = await receiver.subscribe("level", tolerance={"v": Tolerance(1)})
    await send(source, *({"v": 5 * n} for n in range(300)))
    assert subscription.estimate("v") is None
    for n in range(200):
        (await subscription.receive()).data.clear()
        assert subscription.estimate("v") == 5 * n
    await subscription.unsubscribe()
    assert subscription.estimate("v") == 995


@pytest.mark.parametrize("model", MODELS)
@virtual
async def test_what_is_no_number_is_sent_and_so_is_the_reading_after_it(cluster, model):
    source, receiver = await pair(cluster)
    subscription = await receiver.subscribe("level", tolerance={"a.v": Tolerance(9, model=model)})
    odd = [{}, 3, *({"a": {"v": v}} for v in (None, "1", True, [1], math.nan, math.inf, 2**60))]
    for data in odd:
        await send(source, {"a": {"v": 1}}, {"a": {"v": 1}}, data, data)
        assert len(await got(subscription)) == 3
        assert subscription.estimate("a.v") is None
    await send(source, *({"a": {"v": v}} for v in (1e308, -1e308, 1e308, 1, 1, 1)))
    assert len(await got(subscription)) >= 4
    assert subscription.estimate("a.v") == pytest.approx(1, abs=9)


@virtual
async def test_any_one_field_that_misses_has_the_reading_sent(cluster):
    source, receiver = await pair(cluster)
    tolerance = {"a": Tolerance(0), "b": Tolerance(10)}
    subscription = await receiver.subscribe("level", tolerance=tolerance)
    await send(source, *({"a": a, "b": b} for a, b in [(0, 0), (0, 10), (1, 9), (1, 19), (1, 20)]))
    assert [one["b"] for one in await got(subscription)] == [0, 9, 20]


@virtual
async def test_silence_is_bounded_by_the_readings_times_and_by_the_clock(cluster):
    source, receiver = await pair(cluster)
    subscription = await receiver.subscribe(
        "level", tolerance={"data": Tolerance(1, max_silence=5)}
    )
    for second in range(12):
        await source.publish("level", 0, time=at(second))
    assert [one.time for one in await drain(subscription, 0.5)] == [at(0), at(5), at(10)]
    for _ in range(11):
        await source.publish("level", 0, time=at(10))  # its clock is stuck
        await asyncio.sleep(1.01)
    assert [one.seq for one in await drain(subscription, 1)] == [18, 23]


@APART
@virtual
async def test_the_error_is_in_the_receivers_units_and_follows_where(cluster, nodes):
    source, receiver = await pair(cluster, nodes)
    await source.advertise("level", units={"data": "m"})
    subscription = await receiver.subscribe(
        "level", units={"data": "cm"}, where="data < 500", tolerance={"data": Tolerance(50)}
    )
    await send(source, 1, 1.5, 9, 1.25, 1.75)
    assert await got(subscription) == [100, 175]
    assert subscription.estimate("data") == 175


@virtual
async def test_shards_split_the_series(cluster):
    source, receiver = await pair(cluster)
    shards = [await receiver.subscribe("level", tolerance=ONE, shard=(n, 2)) for n in range(2)]
    for key in range(10):
        await send(source, key, key + 0.5, key=str(key))
    halves = [await got(one) for one in shards]
    assert all(halves)
    assert sorted(halves[0] + halves[1]) == list(range(10))


@APART
@virtual
async def test_it_starts_from_now_the_last_or_the_retained(cluster, nodes):
    source, receiver = await pair(cluster, nodes)
    await receiver.subscribe("level", tolerance=ONE)
    await send(source, 0, 0.5, 5, 5.5)
    await asyncio.sleep(1)
    starts = {"now": [6.25], "last": [5.5, 6.25], "retained": [0, 5, 6.25]}
    made = {one: await receiver.subscribe("level", tolerance=ONE, start=one) for one in starts}
    await send(source, 6.25, 7)
    assert {start: await got(one) for start, one in made.items()} == starts


@APART
@virtual
async def test_models_see_nothing_from_before_a_cursor_in_the_middle_of_a_batch(cluster, nodes):
    source, receiver = await pair(cluster, nodes)
    plain = await receiver.subscribe("level")
    await send(source, 9)
    await send(source, 0, 0.5, 0.75)
    assert await take_data(plain, 2) == [9, 0]
    assert await got(await receiver.subscribe("level", tolerance=ONE, start=plain.cursor)) == [0.5]


@virtual
async def test_a_restart_from_a_checkpoint_gets_a_fresh_reading(cluster, tmp_path):
    source, receiver = await pair(cluster)
    options = {"tolerance": ONE, "checkpoint": tmp_path / "place"}
    async with await receiver.subscribe("level", **options) as subscription:
        await send(source, 0, 0.5)
        assert await got(subscription) == [0]
    await send(source, 0.25, 0.75, 3)
    assert await got(await receiver.subscribe("level", **options)) == [0.25, 3]


@APART
@virtual
async def test_a_subscription_that_moves_keeps_the_bound(cluster, nodes):
    source, receiver = await pair(cluster, nodes)
    here, there = shapely.box(0, 0, 1, 1), shapely.box(5, 5, 6, 6)
    subscription = await receiver.subscribe("level", tolerance=ONE, area=here)
    for area, values in ((there, (0, 0.5)), (here, (0.75, 1.5))):
        await send(source, *values, location=(0.5, 0.5))
        await send(source, *(10 + value for value in values), location=(5.5, 5.5))
        await subscription.move(area)
    await send(source, 10.25, 10.5, location=(0.5, 0.5))
    assert await got(subscription) == [0, 10.75, 10.25]


@virtual
async def test_a_reading_that_expired_in_the_queue_is_a_gap_but_still_serves_the_model(cluster):
    source, receiver = await pair(cluster)
    transcript = await Transcript.of(receiver, "level", tolerance=ONE)
    await send(source, 5, lifetime=1)
    await asyncio.sleep(2)
    await send(source, 5.5, lifetime=100)
    with pytest.raises(Timeout):
        await transcript.subscription.receive(timeout=1)
    assert [(gap.first, gap.last) for gap in transcript.gaps] == [(1, 1)]
    assert transcript.subscription.estimate("data") == 5


@virtual
async def test_past_the_limit_of_series_all_is_sent_and_estimate_says_so(cluster, monkeypatch):
    monkeypatch.setattr("nexusnotify.selectors.thinning.MAX_SERIES", 2)
    monkeypatch.setattr("nexusnotify.client.reading.estimates.MAX_SERIES", 2)
    source, receiver = await pair(cluster)
    subscription = await receiver.subscribe("level", tolerance=ONE)
    for key in "abc":
        await send(source, 1, 1, key=key)
    assert [one.key for one in await drain(subscription, 1)] == list("abcc")
    assert subscription.estimate("data", "b") == 1
    with pytest.raises(LimitExceeded, match="over 2 series"):
        subscription.estimate("data", "c")
    await source.close()
    await asyncio.sleep(2)
    await send(cluster.source(cluster.members[0]), 7, key="c")
    assert await got(subscription) == [7]
    assert subscription.estimate("data", "c") == 7


@virtual
async def test_models_take_at_most_their_share_of_a_nodes_memory(cluster):
    node = await cluster.node(memory_bytes=16 * MIB)
    subscription = await cluster.receiver(node).subscribe("level", tolerance=ONE)
    source = cluster.source(node)
    for key in [*range(5000)] * 2:
        await source.publish("level", 0, key=str(key))
    assert 5500 < len(await got(subscription)) < 6500
    assert 0 < node._core.budget.lent_bytes <= 4 * MIB


async def test_parameters_never_make_a_page_too_large_for_a_frame(cluster):
    source, receiver = await pair(cluster)
    fields = [chr(33 + n) for n in range(90)]
    for n in range(1500):
        await source.publish("level", dict.fromkeys(fields, n % 2 * 100))
    await source.flush()
    tolerance = dict.fromkeys(fields, Tolerance(0, max_silence=1e-6, model="autoregressive"))
    subscription = await receiver.subscribe("level", tolerance=tolerance, start="retained")
    assert len(await take(subscription, 1500)) == 1500


def test_blocking_programs_have_the_same():
    with (
        sync.NotificationNode() as node,
        sync.NotificationReceiver(node) as receiver,
        sync.NotificationSource(node) as source,
    ):
        subscription = receiver.subscribe("level", tolerance=ONE)
        for value in (0, 1, 2):
            source.publish("level", value)
        for value in (0, 2):
            assert subscription.receive(timeout=20).data == value
            assert subscription.estimate("data", time=at(0)) == value
