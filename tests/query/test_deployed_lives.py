"""Deployed queries over a long life, in which sources, nodes and other queries come and go."""

import asyncio
import time

import pytest
import shapely

from nexusnotify import NexusNotifyError
from nexusnotify.client.inspection import list_events
from nexusnotify.query import Deployments
from nexusnotify.query.sql import parser
from tests.query.readings import Reading, assert_same_rows, batch_rows, final, publish, sql_for
from tests.query.test_deployments import PLAIN, TUMBLE, deployed, hosts
from tests.support import drain, virtual


async def crash(nodes, id):
    await next(node for node in nodes if node.id == id)._crash()
    await asyncio.sleep(10)


def square(side):
    return shapely.box(-1, -1, side, side)


@virtual
async def test_a_shared_task_is_started_again_from_its_earliest_computation(cluster):
    home, nodes = await cluster.node(), await cluster.nodes(3, compute=True)
    rows, source = await cluster.receiver(home).subscribe("query/equal"), cluster.source(home)
    first = await deployed(home, name="first", area=square(5))
    await publish(source, [Reading(1, "a", 1)])
    await asyncio.sleep(10)
    await deployed(home, name="other", area=square(6))
    await deployed(home, name="equal", area=square(5))
    async with Deployments(home) as deployments:
        await deployments.stop("first")
    await crash(nodes, hosts(first)[0])
    await publish(source, [Reading(2, "a", 1), Reading(70, "a", 1)])
    assert [row["n"] for row in final(await drain(rows, 10))] == [2, 1]


@pytest.mark.parametrize("kind", ["count", "session"])
@virtual
async def test_windows_that_an_end_cut_short_are_revised_by_the_next_task(cluster, kind):
    home, nodes, gaps = await cluster.node(), await cluster.nodes(3, compute=True), []
    rows = await cluster.receiver(home).subscribe("query/q", on_gap=gaps.append)
    deployment = await deployed(home, sql_for(kind), name="q")
    readings = [Reading(second, "a", 1) for second in range(40)]
    first, second = cluster.source(home), cluster.source(home)
    await publish(first, readings[:10])
    await first.close()
    await asyncio.sleep(5)
    await publish(second, readings[10:15])
    await crash(nodes, hosts(deployment)[0])
    await publish(second, readings[15:])
    await second.close()
    assert_same_rows(final(await drain(rows, 10)), batch_rows(kind, readings))
    assert gaps == []


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize(("v", "keys"), [(0, ["good"]), (1, ["good", "stuck"])])
@virtual
async def test_a_source_that_gets_nowhere_does_not_hold_partial_aggregates_back(
    cluster, replicas, v, keys
):
    nodes, rows = await cluster.nodes(2, compute=True), []
    await cluster.receiver(nodes[0]).subscribe("query/q", rows.append)
    sql = sql_for("tumble", "WHERE v * 2 > 1")
    await deployed(nodes[0], sql, name="q", partition="stateful", replicas=replicas, idle=2)
    good, stuck = map(cluster.source, nodes)
    for tick in range(100):
        await publish(stuck, [Reading(1, "stuck", v)])
        await publish(good, [Reading(tick, "good", 1)])
        await asyncio.sleep(0.5)
    assert [row["key"] for row in final(rows)] == keys


@virtual
async def test_of_two_clients_that_take_a_name_at_once_one_is_told_that_it_lost(cluster):
    nodes = await cluster.nodes(2, compute=True)
    both = (deployed(node, name="q", event=f"rows/{node.id}") for node in nodes)
    results = await asyncio.gather(*both, return_exceptions=True)
    assert sum(isinstance(one, NexusNotifyError) for one in results) == 1


@virtual
async def test_queries_that_were_stopped_leave_no_events_and_one_entry_a_name(cluster):
    node = await cluster.node(compute=True, retention=5)
    source, counts = cluster.source(node), []
    await deployed(node, name="kept", area=square(1))
    async with Deployments(node) as deployments:
        for turn in range(2):
            await deployed(node, name="passing", area=square(2))
            await publish(source, [Reading(100 * turn, "a", 1)])
            await asyncio.sleep(3)
            await deployments.stop("passing")
            await asyncio.sleep(40)
            events = (await list_events(node, "**")).events
            counts.append((len(events), len((await deployments._look()).entries)))
    assert counts[0] == counts[1]


def let_cursors_age(monkeypatch):
    loop, began = asyncio.get_running_loop(), time.time()
    monkeypatch.setattr(time, "time", lambda: began + loop.time())


@pytest.mark.parametrize(("sql", "partition"), [(PLAIN, "whole"), (TUMBLE, "operators")])
@virtual
async def test_a_source_that_ended_long_ago_is_no_gap_when_a_replica_dies(
    cluster, monkeypatch, sql, partition
):
    let_cursors_age(monkeypatch)
    home, nodes = (
        await cluster.node(retention=10),
        await cluster.nodes(3, compute=True, retention=10),
    )
    old, gaps = cluster.source(home), []
    await old.advertise("lab/air")
    await cluster.receiver(home).subscribe("query/q", id, on_gap=gaps.append)
    deployment = await deployed(home, sql, name="q", replicas=2, partition=partition)
    await publish(old, [Reading(1, "a", 1)])
    await old.close()
    await asyncio.sleep(45)
    await crash(nodes, deployment.node)
    await publish(cluster.source(home), [Reading(100, "a", 1), Reading(200, "a", 1)])
    await asyncio.sleep(30)
    assert gaps == []


@pytest.mark.parametrize("partition", ["whole", "operators", "stateful"])
@virtual
async def test_a_window_that_lost_a_bygone_source_is_marked(cluster, monkeypatch, partition):
    let_cursors_age(monkeypatch)
    home, nodes = (
        await cluster.node(retention=10),
        await cluster.nodes(2, compute=True, retention=10),
    )
    staying, passing = cluster.source(home), cluster.source(home)
    await staying.advertise("lab/air")
    rows = await cluster.receiver(home).subscribe("query/q", on_gap=id)
    await deployed(home, name="q", partition=partition, allocate=[nodes[0].id], idle=200)
    await publish(passing, [Reading(1, "a", 1)])
    await passing.close()
    await asyncio.sleep(45)
    await crash(nodes, nodes[0].id)
    await publish(staying, [Reading(20, "a", 1), Reading(100, "a", 1)])
    await staying.close()
    assert (await drain(rows, 30))[0].data["incomplete"]


@virtual
async def test_a_clean_stop_that_outlasts_the_logs_is_a_gap(cluster, monkeypatch):
    let_cursors_age(monkeypatch)
    home, only = await cluster.node(retention=10), await cluster.node(compute=True, retention=10)
    gaps, source = [], cluster.source(home)
    await cluster.receiver(home).subscribe("query/q", id, on_gap=gaps.append)
    await deployed(home, PLAIN, name="q")
    await only.close()
    await publish(source, [Reading(1, "a", 1)])
    await source.close()
    await asyncio.sleep(60)
    await cluster.node(compute=True, retention=10)
    await asyncio.sleep(20)
    assert len(gaps) == 1


@virtual
async def test_rows_keep_their_locations_in_any_frame(cluster):
    nodes = await cluster.nodes(2, compute=True)
    rows = await cluster.receiver(nodes[0]).subscribe("query/q")
    indoors = await cluster.receiver(nodes[1]).subscribe("query/q", area=square(9), crs="floor")
    await deployed(nodes[0], PLAIN, name="q")
    frames = ["floor", None, "yard", "floor"]
    for crs in frames:
        source = cluster.source(nodes[0])
        await source.advertise("lab/air", crs=crs)
        await publish(source, [Reading(1, "a", 1, (3, 4))])
        await source.close()
    got = [(row.crs, row.location["coordinates"]) for row in await drain(rows, 5)]
    assert got == [(crs, [3, 4]) for crs in frames]
    assert len(await drain(indoors, 1)) == 2


@virtual
async def test_deploying_does_not_parse_the_queries_that_there_are(cluster, monkeypatch):
    node, parsed, read = await cluster.node(compute=True), [], parser.read_clauses
    await deployed(node, PLAIN, area=square(1))
    monkeypatch.setattr(parser, "read_clauses", lambda sql: parsed.append(sql) or read(sql))
    await deployed(node, TUMBLE, area=square(2))
    assert set(parsed) == {TUMBLE}


@virtual
async def test_queries_cannot_feed_each_other_in_a_ring(cluster):
    node = await cluster.node(compute=True)
    await deployed(node, PLAIN, event="first/v")
    await deployed(node, 'SELECT v FROM "first/*"', event="second/v")
    with pytest.raises(NexusNotifyError, match="reads 'second/v'"):
        await deployed(node, 'SELECT v FROM "second/*"', event="lab/v")


@pytest.mark.parametrize("kind", ["tumble", "session", "count"])
@virtual
async def test_a_reading_for_a_row_that_the_logs_no_longer_explain_is_a_gap(cluster, kind):
    home, gaps = await cluster.node(retention=10), []
    nodes = await cluster.nodes(3, compute=True, retention=10)
    rows = await cluster.receiver(home).subscribe("query/q", on_gap=gaps.append)
    source = cluster.source(home)
    deployment = await deployed(home, sql_for(kind), name="q", replicas=2)
    readings = [Reading(second, "a", 1) for second in range(0, 14, 2)]
    await publish(source, readings)
    for host in hosts(deployment):
        await asyncio.sleep(30)
        await crash(nodes, host)
    assert gaps == []
    await publish(source, [Reading(5, "a", 1)] * (7 if kind == "count" else 1))
    assert_same_rows(final(await drain(rows, 20)), batch_rows(kind, readings))
    assert len(gaps) == 1


@virtual
async def test_a_replica_takes_over_from_one_for_which_no_node_is_left(cluster):
    home, nodes = await cluster.node(), await cluster.nodes(2, compute=True)
    rows, source = await cluster.receiver(home).subscribe("query/q"), cluster.source(home)
    deployment = await deployed(home, name="q", replicas=2)
    await crash(nodes, hosts(deployment)[0])
    await publish(source, [Reading(1, "a", 1)])
    assert [row.data["n"] for row in await drain(rows, 10)] == [1]


@virtual
async def test_revisions_go_on_after_a_clean_stop_of_the_only_node(cluster):
    home, only = await cluster.node(), await cluster.node(compute=True)
    rows, source = await cluster.receiver(home).subscribe("query/q"), cluster.source(home)
    await deployed(home, name="q")
    await publish(source, [Reading(1, "a", 1), Reading(1, "b", 1)])
    got = await drain(rows, 10)
    await only.close()
    await cluster.node(compute=True)
    await publish(source, [Reading(2, "a", 1)])
    got += await drain(rows, 20)
    assert [row["n"] for row in final(got)] == [2, 1]
    assert len(got) == 3
