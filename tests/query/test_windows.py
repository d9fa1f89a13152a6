"""Each kind of window gives what a batch calculation gives."""

import asyncio
import math
from datetime import timedelta

import pytest

from tests.query.readings import (
    WINDOWS,
    Reading,
    assert_same_rows,
    at,
    batch_rows,
    publish,
    shuffled,
    some_readings,
    sql_for,
)
from tests.support import drain, take, virtual

EVERY_MINUTE = "TUMBLE(time, INTERVAL '1' MINUTE)"


async def rows_of(cluster, sql, values, **options):
    node = await cluster.node()
    query = await cluster.receiver(node).query(sql, **options)
    async with cluster.source(node) as source:
        for second, value in enumerate(values):
            await source.publish("lab/air", value, time=at(second))
    return [row.data for row in await drain(query, 3)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", WINDOWS)
@virtual
async def test_three_sources_out_of_order_give_the_batch_rows(cluster, kind, seed):
    nodes = await cluster.nodes(2)
    query = await cluster.receiver(nodes[0]).query(sql_for(kind), lateness=45)
    readings = some_readings(seed, 900)
    sources = [cluster.source(nodes[number % 2]) for number in range(3)]
    for source in sources:
        await source.advertise("lab/air")

    async def send(number):
        own = shuffled(readings[number::3], 45, seed)
        for start in range(0, len(own), 10):
            await publish(sources[number], own[start : start + 10])
            await asyncio.sleep(0.05 * 3**number)
        await sources[number].close()

    await asyncio.gather(*map(send, range(3)))
    rows = await drain(query, 3)
    assert_same_rows([row.data for row in rows], batch_rows(kind, readings))
    assert query.late == 0
    assert all(row.key == row.data["key"] and row.event == query.event for row in rows)


@pytest.mark.parametrize("kind", WINDOWS)
@virtual
async def test_what_ended_sources_retain_gives_the_batch_rows(cluster, kind):
    nodes, readings = await cluster.nodes(3), some_readings(kind, 3000)
    for number, node in enumerate(nodes):
        async with cluster.source(node) as source:
            await publish(source, readings[number::3])
    query = await cluster.receiver(nodes[0]).query(sql_for(kind), start="retained")
    assert_same_rows([row.data for row in await drain(query, 3)], batch_rows(kind, readings))


@virtual
async def test_a_row_is_timed_at_its_windows_last_instant_and_aligned_to_the_epoch(cluster):
    node = await cluster.node()
    sql = "SELECT window_start, window_end FROM \"lab/*\" GROUP BY TUMBLE(time, INTERVAL '7' DAY)"
    query = await cluster.receiver(node).query(sql)
    async with cluster.source(node) as source:
        await source.publish("lab/air", time=at(0).replace(year=1969, month=12, day=30))
    (row,) = await take(query, 1)
    assert row.data["window_start"].isoformat() == "1969-12-25T00:00:00+00:00"
    assert row.data["window_end"] == row.time + timedelta(microseconds=1)
    assert row.data["window_end"].timestamp() == 0


@virtual
async def test_aggregates_skip_what_they_cannot_use(cluster):
    names = ("count", "sum", "avg", "min", "max", "first", "last", "stddev")
    calls = ", ".join(["count(*)", *(f"{name}(v)" for name in names), "sum(w)", "count(w)"])
    sql = f'SELECT {calls} FROM "lab/*" GROUP BY {EVERY_MINUTE}'
    values = [None, "warm", 2, math.nan, True, 4.0, [1], None]
    (row,) = await rows_of(cluster, sql, [b"raw", *({"v": value} for value in values)])
    assert row.pop("incomplete") is True
    assert list(row.values()) == [9, 6, 6.0, 3.0, 2, 4.0, "warm", [1], math.sqrt(2), None, 0]


@virtual
async def test_large_numbers_stay_exact(cluster):
    sql = f'SELECT sum(a), sum(b), stddev(c) FROM "lab/*" GROUP BY {EVERY_MINUTE}'
    values = [{"a": 2**61 + n, "b": 2**63 - 1, "c": 1e15 + n} for n in range(3)]
    (row,) = await rows_of(cluster, sql, values)
    assert list(row.values()) == [3 * 2**61 + 3, 3 * 2.0**63, 1.0]
    assert [type(value) for value in row.values()] == [int, float, float]


@virtual
async def test_any_value_can_be_a_group(cluster):
    sql = f'SELECT g, count(*) AS n FROM "lab/*" GROUP BY g, {EVERY_MINUTE}'
    values = [1, 1.0, True, "1", None, math.nan, {"a": 1, "b": 2}, {"b": 2, "a": 1}, [1]]
    rows = await rows_of(cluster, sql, [{"g": value} for value in values])
    assert [repr(tuple(row.values())) for row in rows] == [
        *("(None, 2)", "(1, 2)", "('1', 1)", "({'a': 1, 'b': 2}, 2)", "([1], 1)", "(True, 1)")
    ]


@virtual
async def test_without_a_window_each_match_is_a_row(cluster):
    sql = 'SELECT *, v * 2 AS twice FROM "lab/*" WHERE v > 1 AND v % 2 = 0'
    values = [{"v": v, "twice": "?"} for v in range(5)]
    assert await rows_of(cluster, sql, values) == [{"v": 2, "twice": 4}, {"v": 4, "twice": 8}]


@virtual
async def test_where_having_and_area_choose_readings_and_rows(cluster):
    node, readings = await cluster.node(), some_readings("area", 600)
    readings = [one._replace(place=(one.place[0], one.place[1] / 2)) for one in readings]
    west = {"type": "Polygon", "coordinates": [[(0, 0), (50, 0), (50, 50), (0, 50), (0, 0)]]}
    sql = sql_for("hop", "WHERE v > 0 AND v * 2 < 80", "HAVING count(*) > 3")
    query = await cluster.receiver(node).query(sql, area=west)
    async with cluster.source(node) as source:
        await publish(source, readings)
    chosen = [one for one in readings if 0 < one.v < 40 and one.place[0] <= 50]
    wanted = [row for row in batch_rows("hop", chosen) if row["n"] > 3]
    assert_same_rows([row.data for row in await drain(query, 3)], wanted)


@virtual
async def test_a_leap_that_closes_many_windows_gives_them_all(cluster):
    node = await cluster.node()
    hop = "HOP(time, INTERVAL '1' SECOND, INTERVAL '1' HOUR)"
    query = await cluster.receiver(node).query(f'SELECT count(*) FROM "lab/*" GROUP BY key, {hop}')
    async with cluster.source(node) as source:
        await publish(source, [Reading(0, f"k{number}", 1) for number in range(4)])
    rows = await drain(query, 3)
    assert len({(row.key, row.time) for row in rows}) == len(rows) == 4 * 3600


@virtual
async def test_explain_needs_no_node_and_ends(cluster):
    query = await cluster.receiver("memory://nowhere").query(f"EXPLAIN {sql_for('tumble')}")
    assert [row.data["plan"].split()[0] async for row in query] == ["scan", "window", "project"]
