"""Queries that start at a time, on what the nodes have stored."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

import pytest

from nexusnotify import InvalidArgument, NotificationSource
from nexusnotify.limits import KIB
from nexusnotify.query import Deployments
from tests.query.readings import (
    WINDOWS,
    assert_same_rows,
    at,
    batch_rows,
    final,
    publish,
    shuffled,
    some_readings,
    sql_for,
)
from tests.storage.disks import Disks
from tests.support import PATIENCE_S, drain, take, take_data, virtual

READINGS, START_S = some_readings("replay", 1500), 1000
WANTED = [one for one in READINGS if one.at_s >= START_S]


async def stored(cluster, folder, **settings):
    """Four sources that overlap in time, at two nodes which have crashed since."""
    disks = Disks(cluster, folder)
    nodes = [await disks.start(name) for name in "ab"]
    for number in range(4):
        async with NotificationSource(nodes[number % 2]) as source:
            await publish(source, shuffled(READINGS[number::4], 20))
    nodes = [await disks.restart(name, **settings) for name in "ab"]
    await asyncio.sleep(0.4)  # what is published at about the instant of subscribing passes
    return nodes


async def read_until_right(subscription, rows, kind, readings=WANTED):
    wanted = batch_rows(kind, readings)
    with contextlib.suppress(TimeoutError):
        while sorted(row["n"] for row in final(rows)) != sorted(row["n"] for row in wanted):
            rows += await subscription.receive_many(timeout=PATIENCE_S)
    assert_same_rows(final(rows), wanted)


async def test_the_rows_are_those_of_a_batch_calculation(cluster, tmp_path):
    receiver, gaps = cluster.receiver((await stored(cluster, tmp_path))[0]), []
    queries = {
        kind: await receiver.query(sql_for(kind), start=at(START_S), on_gap=gaps.append)
        for kind in WINDOWS
    }
    for kind, query in queries.items():
        await read_until_right(query, [], kind)
    assert gaps == []


@pytest.mark.parametrize("taken", [0, 30])
async def test_a_checkpoint_keeps_the_time_of_the_first_start(cluster, tmp_path, taken):
    nodes, gaps = await stored(cluster, tmp_path), []
    options = {"checkpoint": tmp_path / "query.json", "on_gap": gaps.append}
    ago = datetime.now(UTC) - at(START_S - 0.2)
    async with cluster.receiver(nodes[0], buffer_bytes=4 * KIB) as receiver:
        rows = await take(await receiver.query(sql_for("hop"), start=ago, **options), taken)
    again = await cluster.receiver(nodes[1]).query(sql_for("hop"), start=timedelta(0), **options)
    await read_until_right(again, rows, "hop")
    assert gaps == []


@pytest.mark.parametrize(
    "strategy", [{}, {"partition": "stateful"}, {"replicas": 2, "fragments": 2}], ids=str
)
async def test_a_deployed_query_gives_them_too(cluster, tmp_path, strategy):
    nodes, gaps = await stored(cluster, tmp_path, compute=True), []
    rows = await cluster.receiver(nodes[0]).subscribe("query/q", on_gap=gaps.append)
    async with Deployments(nodes[1]) as deployments:
        while len((await deployments._look()).nodes) < 2:
            await asyncio.sleep(0.05)
        made = await deployments.deploy(sql_for("tumble"), name="q", start=at(START_S), **strategy)
    await read_until_right(rows, [], "tumble")
    assert (made.options["start"], gaps) == (at(START_S), [])


@virtual
async def test_how_long_ago_is_fixed_when_it_is_deployed(cluster):
    plain, first = await cluster.node(), await cluster.node(compute=True)
    source, sql, hour = cluster.source(plain), 'SELECT v FROM "a"', timedelta(hours=1)
    rows = await cluster.receiver(plain).subscribe("query/q", on_gap=id)
    for minutes in (61, 59):
        time = datetime.now(UTC) - timedelta(minutes=minutes)
        await source.publish("a", {"v": minutes}, time=time)
    await asyncio.sleep(1)
    async with Deployments(plain) as deployments:
        made = await deployments.deploy(sql, name="q", start=hour)
        assert await take_data(rows, 1) == [{"v": 59}]
        await cluster.node(compute=True)
        await asyncio.sleep(120)
        assert (await deployments.deploy(sql, name="q", start=hour)).options == made.options
        with pytest.raises(InvalidArgument, match="another query"):
            await deployments.deploy(sql, name="q", start=2 * hour)
    await first.close()
    await source.publish("a", {"v": 0})
    assert [row.data for row in await drain(rows, 30)] == [{"v": 0}]


@pytest.mark.parametrize("partition", ["whole", "operators", "stateful"])
@pytest.mark.parametrize("sql", ['SELECT v FROM "lab/*" WHERE v > 0', sql_for("tumble")])
@virtual
async def test_a_deployed_query_says_that_part_of_its_past_is_gone(cluster, sql, partition):
    node, gaps = await cluster.node(compute=True, retention=5), []
    async with NotificationSource(node) as source:
        await source.publish("lab/air", {"v": 1})
    await asyncio.sleep(12)
    rows = await cluster.receiver(node).subscribe("query/q", on_gap=gaps.append)
    async with Deployments(node) as deployments:
        await deployments.deploy(sql, name="q", start=timedelta(hours=1), partition=partition)
    assert (await drain(rows, 3), len(gaps)) == ([], 1)
