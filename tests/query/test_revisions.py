"""However readings come, the last row of each window is the right one, or says that it is not."""

import asyncio
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from nexusnotify import InvalidQuery
from tests.query.readings import (
    WINDOWS,
    Reading,
    assert_same_rows,
    at,
    batch_rows,
    final,
    publish,
    shuffled,
    some_readings,
    sql_for,
)
from tests.support import drain, virtual


def cut_links(node) -> None:
    for session in list(node._core.peers.sessions):
        session.channel.abort("cut")


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", WINDOWS)
@virtual
async def test_shuffled_delayed_split_and_restarted_readings_give_one_result(
    cluster, kind, seed, tmp_path
):
    rng, readings = random.Random(f"{kind}{seed}"), some_readings(seed, 300)
    nodes, rows, gaps = await cluster.nodes(2), [], []
    receiver, sql = cluster.receiver(nodes[0]), sql_for(kind, having="HAVING avg(v) > 15")
    options = {"checkpoint": tmp_path / "saved", "on_gap": gaps.append}
    options["lateness"] = rng.choice((0, 0, 20))
    query = await receiver.query(sql, rows.append, **options)
    sources = [cluster.source(rng.choice(nodes)) for _ in range(rng.randint(1, 3))]
    left = shuffled(readings, rng.choice((0, 10, 100, 10_000)), seed)
    while left:
        count, which = rng.randint(1, 20), rng.randrange(len(sources))
        await publish(sources[which], left[:count])
        left, trouble = left[count:], rng.randrange(10)
        if trouble == 0:
            for source in sources:
                await source.close()
            sources = [cluster.source(rng.choice(nodes)) for _ in sources]
        elif trouble == 1:
            await query.unsubscribe()
            query = await receiver.query(sql, rows.append, **options)
        elif trouble == 2:
            cut_links(nodes[0])
        await asyncio.sleep(rng.choice((0, 0.01, 0.3, 2, 8, 70 * (trouble == 3))))
    for source in sources:
        await source.close()
    await asyncio.sleep(4)
    assert gaps == []
    assert_same_rows(final(rows), [one for one in batch_rows(kind, readings) if one["mean"] > 15])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", WINDOWS)
@virtual
async def test_with_little_room_each_reading_is_counted_or_lies_in_a_gap(cluster, kind, seed):
    node, gaps, late = await cluster.node(), [], []
    query = await cluster.receiver(node).query(
        sql_for(kind),
        on_gap=gaps.append,
        on_late=late.append,
        max_state=120 if kind == "count" else 70,
    )
    readings = some_readings(seed, 1200)
    order = sorted(readings, key=lambda one: one.at_s + (int(one.v * 1e6) % 20 == 0) * one.v * 40)
    order = [one for one in order if one.v >= 0]
    rows = []
    async with cluster.source(node) as source:
        for start in range(0, len(order), 10):
            await publish(source, order[start : start + 10])
            rows += await drain(query, 0.6)
    rows += await drain(query, 3)
    missed = [seq for gap in gaps for seq in range(gap.first, gap.last + 1)]
    assert 0 < query.late == len(missed) < 80
    assert [one.seq for one in late] == missed
    assert {gap.reason.partition(":")[0] for gap in gaps} == {"late"}
    counted = [one for seq, one in enumerate(order, 1) if seq not in missed]
    assert_same_rows(final(rows), batch_rows(kind, counted))
    assert kind == "count" or any(row.headers for row in rows)


@pytest.mark.parametrize(("slide_s", "size_s"), [(1, 200), (3, 400), (7, 1100)])
@virtual
async def test_long_hops_are_right_before_and_after_a_revision(cluster, slide_s, size_s):
    node, readings = await cluster.node(), some_readings(size_s, 400, keys=2)
    hop = f"HOP(time, INTERVAL {slide_s} SECONDS, INTERVAL {size_s} SECONDS)"
    query = await cluster.receiver(node).query(
        f'SELECT key, window_start, count(*) AS n FROM "lab/*" GROUP BY key, {hop}'
    )
    rows = []
    for part in (readings[::2], readings[1::4], readings[3::4]):
        async with cluster.source(node) as source:
            await publish(source, part)
        rows += await drain(query, 3)
    wanted = {}
    for one in readings:
        time_s = int(at(one.at_s).timestamp())
        for start in range(time_s - time_s % slide_s, time_s - size_s, -slide_s):
            wanted[one.key, start] = wanted.get((one.key, start), 0) + 1
    assert {(r["key"], r["window_start"].timestamp()): r["n"] for r in final(rows)} == wanted


@virtual
async def test_a_row_that_no_longer_holds_is_retracted(cluster):
    node, sql = await cluster.node(), sql_for("session")
    query, rows = await cluster.receiver(node).query(sql), []
    for seconds in ((0, 20), (10,)):
        async with cluster.source(node) as source:
            await publish(source, [Reading(second, "k", 1.0) for second in seconds])
        rows += await drain(query, 3)
    shown = [(r.data["window_end"], r.data["n"], r.headers, "retracted" in r.data) for r in rows]
    assert shown == [
        (at(12), 1, {}, False),
        (at(32), 1, {}, False),
        (at(12), 0, {"revision": "1"}, True),
        (at(32), 3, {"revision": "1"}, False),
    ]


@pytest.mark.parametrize("zone", ["America/Chicago", "america/sao_paulo", "Asia/Kolkata"])
@pytest.mark.parametrize("days", [1, 7])
@virtual
async def test_windows_follow_the_days_and_weeks_of_a_zone(cluster, zone, days):
    node, local = await cluster.node(), ZoneInfo(zone.title())
    query = await cluster.receiver(node).query(
        "SELECT window_start, window_end, count(*) AS n FROM 'lab/*' "
        f"GROUP BY TUMBLE(time, INTERVAL {days} DAYS, '{zone}')"
    )
    times = [datetime(2016, 1, 1, tzinfo=UTC) + timedelta(minutes=30 * n) for n in range(15_000)]
    async with cluster.source(node) as source:
        for time in times:
            await source.publish("lab/air", time=time)
    wanted = {}
    for time in times:
        day = time.astimezone(local).date()
        wanted.setdefault(day - timedelta(days=day.weekday() % days), []).append(time)
    rows = final(await drain(query, 3))
    assert [(r["window_start"], r["n"]) for r in rows[1:]] == [
        (inside[0], len(inside)) for inside in list(wanted.values())[1:]
    ]
    assert [r["window_end"] for r in rows[:-1]] == [r["window_start"] for r in rows[1:]]


@pytest.mark.parametrize(
    ("window", "error"),
    [
        ("TUMBLE(time, INTERVAL 1 DAY, 'Chicago')", "such as 'America/Chicago'"),
        ("TUMBLE(time, INTERVAL 8 HOURS, 'UTC')", "whole days or weeks"),
        ("TUMBLE(time, INTERVAL 1 DAY, 5)", "takes a time zone"),
    ],
)
@virtual
async def test_a_wrong_zone_is_refused(cluster, window, error):
    with pytest.raises(InvalidQuery, match=error):
        await cluster.receiver("memory://none").query(f"SELECT count(*) FROM 'a' GROUP BY {window}")
