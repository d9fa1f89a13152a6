"""When windows close, what is late, and which windows a gap marks."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from nexusnotify import InvalidArgument, LimitExceeded
from nexusnotify.processing import times
from tests.query.readings import at
from tests.support import drain, virtual

MINUTES = (
    "SELECT window_start, count(*) AS n FROM \"lab/*\" GROUP BY TUMBLE(time, INTERVAL '1' MINUTE)"
)
YEAR_S = 365 * 86400


async def started(cluster, sources=1, sql=MINUTES, **options):
    node = await cluster.node()
    query = await cluster.receiver(node).query(sql, **options)
    made = [cluster.source(node) for _ in range(sources)]
    for source in made:
        await source.advertise("lab/air")
    return query, *made


async def send(source, *seconds, **options):
    for second in seconds:
        await source.publish("lab/air", second, time=at(second), **options)


async def closed(query, quiet_s=2):
    """Each row as its window's first second and its count, with a `?` if it is incomplete.

    A revision has a `'` for each row before it.
    """
    return [
        f"{(row.data['window_start'] - at(0)).total_seconds():.0f}:{row.data['n']}"
        + "?" * row.data.get("incomplete", False)
        + "'" * int(row.headers.get("revision", 0))
        for row in await drain(query, quiet_s)
    ]


def pass_wall_time_with_the_loop(monkeypatch, start):
    loop, began = asyncio.get_running_loop(), start.timestamp()
    first = loop.time()
    monkeypatch.setattr(times, "wall_us", lambda: round((began + loop.time() - first) * 1e6))


@virtual
async def test_a_window_closes_when_the_stream_is_the_lateness_past_it(cluster):
    query, source = await started(cluster, lateness=10)
    await send(source, 5, 69, 59)
    assert await closed(query) == []
    await send(source, 70)
    assert await closed(query) == ["0:2"]


@virtual
async def test_the_slowest_source_holds_windows_until_it_is_idle(cluster):
    query, fast, slow = await started(cluster, 2, idle=20)
    await send(slow, 1)
    await send(fast, 2, 200)
    assert await closed(query, 8) == []
    await send(slow, 3)
    assert await closed(query, 15) == []
    assert await closed(query, 10) == ["0:3", "180:1"]


@virtual
async def test_an_ended_source_holds_nothing_and_the_last_closes_all(cluster):
    query, fast, slow = await started(cluster, 2, idle=1000)
    await send(slow, 1)
    await send(fast, 2, 200)
    await slow.close()
    assert await closed(query) == ["0:2"]
    await fast.close()
    assert await closed(query) == ["180:1"]
    await send(cluster.source(cluster.members[0]), 239, 240, 300)
    assert sorted(await closed(query)) == ["180:2'", "240:1"]
    assert query.late == 0


@virtual
async def test_a_source_whose_time_stands_still_is_not_awaited_for_ever(cluster):
    query, stuck, other = await started(cluster, 2)
    for second in range(70):
        await send(stuck, 1)
        await send(other, 10 * second)
        await asyncio.sleep(1)
    assert len({one.partition(":")[0] for one in await closed(query, 0.1)}) >= 11


@virtual
async def test_readings_that_come_after_their_row_revise_it_once_a_second(cluster):
    query, source = await started(cluster)
    await send(source, 5, 130)
    assert await closed(query) == ["0:1"]
    for second in range(10):
        await send(source, second, 131, 132)
        await asyncio.sleep(0.2)
    rows = await closed(query)
    assert rows[-1].rstrip("'") == "0:11"
    assert 2 <= len(rows) <= 3


@virtual
async def test_what_comes_after_its_window_was_forgotten_is_a_gap(cluster):
    gaps, late = [], []
    query, source = await started(cluster, max_state=4, on_gap=gaps.append, on_late=late.append)
    await send(source, *range(0, 600, 60))
    assert len(await closed(query)) == 9
    await send(source, 1, 2, 481, 3, 541, 542)
    assert await closed(query) == ["480:2'"]
    assert [(gap.first, gap.last, gap.reason[:5]) for gap in gaps] == [
        (11, 12, "late:"),
        (14, 14, "late:"),
    ]
    assert (query.late, [one.data for one in late]) == (3, [1, 2, 3])


@virtual
async def test_closed_windows_shrink_to_a_quarter_of_the_limit_in_ten_minutes(cluster):
    query, source = await started(cluster, max_state=40, on_gap=id)
    await send(source, *range(0, 60 * 30, 60))
    assert len(await closed(query, 500)) == 30
    await send(source, 1)
    assert await closed(query, 200) == ["0:2'"]
    await send(source, 60 * 19, 60 * 20)
    assert (await closed(query, 10), query.late) == (["1200:2'"], 1)


@pytest.mark.parametrize("absurd", [3600, 10 * YEAR_S, 900 * YEAR_S, -30 * YEAR_S])
@pytest.mark.parametrize("place", [0, 1, 2])
@virtual
async def test_one_absurd_time_closes_nothing(cluster, absurd, place):
    query, source = await started(cluster)
    seconds = [5, 6, 7]
    await send(source, *seconds[:place], absurd, *seconds[place:])
    early = await closed(query)
    assert "0:" not in [one[:2] for one in early]
    await source.close()
    assert sorted(early + await closed(query, 200)) == sorted(["0:3", f"{absurd}:1"])
    await send(cluster.source(cluster.members[0]), 60, 120)
    assert await closed(query) == ["60:1"]


@virtual
async def test_a_clock_in_the_future_closes_nothing_however_often_it_is_read(cluster):
    query, source = await started(cluster)
    await send(source, 5, 6, 900 * YEAR_S, 900 * YEAR_S + 1)
    assert await closed(query, 4) == []
    await send(source, 7, 60)
    assert await closed(query) == ["0:3"]


@virtual
async def test_a_true_leap_is_believed(cluster):
    query, source = await started(cluster)
    await send(source, 5, 7200)
    assert await closed(query) == ["0:1"]
    await send(source, YEAR_S)
    assert await closed(query) == []
    await send(source, 2 * YEAR_S)
    assert await closed(query) == ["7200:1"]


@virtual
async def test_silence_closes_a_window_that_is_over_by_the_clock(cluster, monkeypatch):
    pass_wall_time_with_the_loop(monkeypatch, at(70))
    query, source = await started(cluster)
    await send(source, 5, 6)
    assert await closed(query, 4) == []
    assert await closed(query, 2) == ["0:2"]
    await send(source, 75)
    assert await closed(query, 45) == []
    assert await closed(query, 4) == ["60:1"]


@virtual
async def test_sources_that_end_close_no_window_before_its_time(cluster, monkeypatch):
    pass_wall_time_with_the_loop(monkeypatch, at(0))
    (query,) = await started(cluster, 0)
    for second in range(0, 40, 10):
        async with cluster.source(cluster.members[0]) as source:
            await send(source, second)
        assert await closed(query, 10) == []
    assert await closed(query, 19) == []
    assert await closed(query, 2) == ["0:4"]


@virtual
async def test_a_window_closes_a_minute_after_its_input_whoever_holds_it(cluster):
    query, source = await started(cluster)
    await send(source, 3600)
    for second in range(70):
        await send(source, second / 2)
        await asyncio.sleep(1)
    assert await closed(query, 0.1) == ["3600:1"]


@virtual
async def test_a_source_that_is_cut_off_is_awaited(cluster, monkeypatch):
    home, other = await cluster.nodes(2, lease=30)
    query = await cluster.receiver(other).query(MINUTES, on_gap=id)
    far, near = cluster.source(home), cluster.source(other)
    await send(far, 1, 2)
    await far.flush()
    await far._publisher.connection.close()
    await home._core.abort()
    await send(near, 3, 70, 130)
    assert await closed(query, 25) == []
    assert await closed(query, 10) == ["0:3?", "60:1?", "120:1?"]


@virtual
async def test_rows_are_unmarked_when_a_lost_source_returns(cluster):
    node = await cluster.node(lease=8)
    query, source = await cluster.receiver(node).query(MINUTES, on_gap=id), cluster.source(node)
    await send(source, 1, 61)
    await source.flush()
    source._publisher.connection._task.cancel()
    source._publisher.connection.channel.abort("cut")
    assert await closed(query, 10) == ["0:1", "60:1", "60:1?'"]
    await send(source, 62)
    await source.flush()
    assert await closed(query, 10) == ["60:2''"]


@pytest.mark.parametrize("incomplete", [False, True])
@virtual
async def test_finishing_can_mark_the_windows_that_were_open(cluster, incomplete):
    query, source = await started(cluster)
    await send(source, 1, 61, 62)
    await asyncio.sleep(1)
    await query.finish(incomplete=incomplete)
    assert [(row.data["n"], "incomplete" in row.data) async for row in query] == [
        (1, False),
        (2, incomplete),
    ]


@pytest.mark.parametrize("where", ["data < 2", "abs(data) < 2"])
@virtual
async def test_what_fails_the_filter_does_not_hold_a_live_window(cluster, monkeypatch, where):
    pass_wall_time_with_the_loop(monkeypatch, at(0))
    sql = MINUTES.replace("GROUP", f"WHERE {where} GROUP").replace("'1' MINUTE", "10 SECONDS")
    query, source = await started(cluster, sql=sql)
    for second in range(17):
        await send(source, second)
        await asyncio.sleep(1)
    assert await closed(query, 0.1) == ["0:2"]


@virtual
async def test_a_live_stream_is_back_in_the_present_after_days(cluster, monkeypatch, tmp_path):
    pass_wall_time_with_the_loop(monkeypatch, at(0))
    query, source = await started(cluster, checkpoint=tmp_path / "saved")
    await send(source, 1, 2)
    assert await closed(query) == []
    await query.unsubscribe()
    pass_wall_time_with_the_loop(monkeypatch, at(3 * 86400))
    query = await cluster.receiver(cluster.members[0]).query(MINUTES, checkpoint=tmp_path / "saved")
    await send(source, 3 * 86400)
    assert await closed(query, 70) == ["0:2", "259200:1"]


@virtual
async def test_the_present_time_is_a_leap_in_a_replay_beside_live_data(cluster, monkeypatch):
    pass_wall_time_with_the_loop(monkeypatch, at(YEAR_S))
    query, live, replay = await started(cluster, 2)
    await send(live, YEAR_S, YEAR_S + 1)
    await asyncio.sleep(1)
    await send(replay, 5, 6, YEAR_S, 7, 60)
    assert await closed(query) == ["0:3"]


@virtual
async def test_a_time_that_has_yet_to_come_closes_nothing(cluster, monkeypatch):
    pass_wall_time_with_the_loop(monkeypatch, at(10))
    query, source = await started(cluster)
    await send(source, 0, 1, 300, 400, 500)
    assert await closed(query, 40) == []
    await send(source, 50)
    assert await closed(query, 20) == ["0:3"]


@virtual
async def test_processing_time_goes_by_arrival(cluster, monkeypatch):
    pass_wall_time_with_the_loop(monkeypatch, at(600))
    query, source = await started(cluster, processing_time=True)
    await send(source, 9999, 1)
    assert await closed(query, 58) == []
    assert await closed(query, 3) == ["600:2"]


@virtual
async def test_sources_that_end_do_not_drive_processing_time_ahead(cluster, monkeypatch):
    pass_wall_time_with_the_loop(monkeypatch, at(600))
    (query,) = await started(cluster, 0, processing_time=True)
    for _ in range(5):
        async with cluster.source(cluster.members[0]) as source:
            await send(source, 1)
        await asyncio.sleep(3)
    assert await closed(query, 60) == ["600:5"]


@virtual
async def test_only_the_windows_that_a_gap_touched_are_incomplete(cluster):
    gaps = []
    node = await cluster.node()
    source = cluster.source(node)
    await send(source, 1, 61, 62)
    await send(source, 130, 190, lifetime=0.001)
    await send(source, 250, 310, 370)
    await asyncio.sleep(1)
    query = await cluster.receiver(node).query(MINUTES, start="retained", on_gap=gaps.append)
    assert await closed(query) == ["0:1", "60:2?", "240:1?", "300:1"]
    assert [(gap.first, gap.last) for gap in gaps] == [(4, 5)]


@pytest.mark.parametrize("restarts", [False, True])
@virtual
async def test_a_gap_reaches_the_next_time_of_a_source_that_was_idle(cluster, restarts, tmp_path):
    node = await cluster.node()
    source, receiver = cluster.source(node), cluster.receiver(node)
    await send(source, 1, 61)
    await send(source, 130, lifetime=0.001)
    await asyncio.sleep(1)
    options = {"start": "retained", "on_gap": id, "checkpoint": tmp_path / "saved"}
    query = await receiver.query(MINUTES, **options)
    assert await closed(query, 8) == ["0:1", "60:1?"]
    await send(cluster.source(node), 62, 150)
    assert await closed(query, 8) == ["60:2?'", "120:1"]
    if restarts:
        await query.unsubscribe()
        query = await receiver.query(MINUTES, **options)
    await send(source, 190, 250)
    assert sorted(await closed(query, 8)) == ["120:1?'", "180:1?", "240:1"]


@virtual
async def test_a_lost_source_leaves_the_open_windows_incomplete(cluster):
    home, other = await cluster.nodes(2, lease=2)
    query = await cluster.receiver(other).query(MINUTES, on_gap=id)
    doomed = cluster.source(home)
    await send(doomed, 1, 61)
    await doomed.flush()
    await doomed._publisher.connection.close()
    assert await closed(query, 10) == ["0:1", "60:1?"]


@virtual
async def test_a_count_window_ends_with_its_last_reading(cluster):
    sql = 'SELECT window_start, count(*) AS n FROM "lab/*" GROUP BY COUNT_WINDOW(2)'
    query, source = await started(cluster, sql=sql)
    await send(source, 1, 2, 2, 2, 3)
    assert await closed(query) == ["1:2", "2:2"]
    await query.finish()
    assert [row.data["n"] async for row in query] == [1]


@virtual
async def test_too_much_state_ends_the_query_with_the_cause(cluster, error_log):
    query, source = await started(cluster, sql=MINUTES + ", data", max_state=3)
    await send(source, 1, 2, 3, 4)
    with pytest.raises(LimitExceeded, match=r"holds 4 open groups.*limit is 3.*max_state"):
        await query.receive(5)
    assert error_log.claim("open groups")


@virtual
async def test_a_backlog_of_windows_that_can_close_is_not_too_much_state(cluster):
    node = await cluster.node()
    source = cluster.source(node)
    await send(source, *range(0, 60 * 50, 30))
    await source.flush()
    query = await cluster.receiver(node).query(MINUTES, start="retained", max_state=2)
    assert len(await closed(query)) == 49


@virtual
async def test_state_follows_the_open_windows_and_not_the_rows(cluster):
    query, source = await started(cluster, max_state=2)
    await asyncio.sleep(1)
    for minute in range(20):
        await send(source, *range(60 * minute, 60 * minute + 60))
        await asyncio.sleep(0.1)
    assert len(await closed(query)) == 19


@pytest.mark.parametrize(
    "options",
    [
        {"lateness": -1},
        {"lateness": timedelta(seconds=1)},
        {"idle": 0},
        {"max_state": 0},
        {"processing_time": "yes"},
        {"processing_time": True, "lateness": 1},
        {"on_late": datetime.now(UTC)},
        {"crs": "floor"},
    ],
    ids=lambda options: "-".join(options),
)
@virtual
async def test_bad_options_are_refused(cluster, options):
    with pytest.raises(InvalidArgument):
        await started(cluster, **options)


COUNTS = 'SELECT window_start, count(*) AS n FROM "lab/*" GROUP BY COUNT_WINDOW({})'


@virtual
async def test_a_short_count_window_is_revised_by_a_reading_inside_it(cluster):
    query, first = await started(cluster, sql=COUNTS.format(10))
    await send(first, 0, 5, 9)
    await first.close()
    assert await closed(query) == ["0:3"]
    await send(cluster.source(cluster.members[0]), 1, 2)
    assert await closed(query, 3) == ["0:5'"]


@virtual
async def test_stuck_clocks_hold_full_count_windows_for_about_a_minute(cluster):
    query, *sources = await started(cluster, 2, sql=COUNTS.format(20))
    for _ in range(80):
        for source in sources:
            await send(source, 1)
        await asyncio.sleep(1)
    assert len(await closed(query, 0.1)) >= 6


@pytest.mark.parametrize(
    ("before", "after", "marked"),
    [
        ((1, 61, 10 * YEAR_S), (250, 251), {60, 120, 180, 240}),
        ((190, 1), (61, 2), {0, 60, 120, 180}),
    ],
    ids=["a wrong time", "no order"],
)
@virtual
async def test_a_gap_marks_wherever_its_readings_may_lie(cluster, before, after, marked):
    node = await cluster.node()
    async with cluster.source(node) as source, cluster.source(node) as other:
        await send(source, *before)
        await send(source, 130, lifetime=0.001)
        await send(source, *after)
        await send(other, 0, 60, 120, 180)
    await asyncio.sleep(1)
    query = await cluster.receiver(node).query(MINUTES, start="retained", on_gap=id)
    assert marked <= {int(one.split(":")[0]) for one in await closed(query, 3) if "?" in one}


@virtual
async def test_forgetting_never_reaches_the_future(cluster):
    query, source = await started(cluster, max_state=8, idle=0.1)
    await send(source, 1, 2, *(100 * YEAR_S + 60 * minute for minute in range(6)))
    assert len(await closed(query, 700)) == 7
    await send(source, 61)
    assert (await closed(query), query.late) == (["60:1"], 0)
