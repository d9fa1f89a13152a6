"""When windows close, what is late, and which windows a gap marks."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

import pytest

from nexusnotify import InvalidArgument, LimitExceeded
from nexusnotify.processing import watermarks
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
    """Each row as its window's first second and its count, with a `?` if it is incomplete."""
    return [
        f"{(row.data['window_start'] - at(0)).total_seconds():.0f}:{row.data['n']}"
        + "?" * row.data.get("incomplete", False)
        for row in await drain(query, quiet_s)
    ]


def pass_wall_time_with_the_loop(monkeypatch, start):
    loop, began = asyncio.get_running_loop(), start.timestamp()
    first = loop.time()
    monkeypatch.setattr(watermarks, "wall_us", lambda: round((began + loop.time() - first) * 1e6))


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
    assert await closed(query, 10) == ["0:3"]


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
    assert await closed(query) == ["240:1"]
    assert query.late == 1


@virtual
async def test_a_source_whose_time_stands_still_is_not_awaited_for_ever(cluster):
    query, stuck, other = await started(cluster, 2)
    for second in range(70):
        await send(stuck, 1)
        await send(other, 10 * second)
        await asyncio.sleep(1)
    assert len(await closed(query, 0.1)) == 11


@virtual
async def test_late_notifications_are_counted_and_handed_over_in_order(cluster):
    seen = []
    query, source = await started(cluster, on_late=lambda one: seen.append(one.data))
    await send(source, 5, 130, 121, 119, 7)
    assert await closed(query) == ["0:1"]
    assert (query.late, seen) == (2, [119, 7])


@virtual
async def test_without_a_callback_the_first_late_one_is_a_warning(cluster, caplog):
    query, source = await started(cluster)
    await send(source, 5, 130, 7, 8)
    await closed(query)
    (warning,) = [one for one in caplog.records if one.levelno == logging.WARNING]
    assert "give a longer lateness" in warning.getMessage()


@pytest.mark.parametrize("absurd", [3600, 10 * YEAR_S, 900 * YEAR_S])
@pytest.mark.parametrize("place", [0, 1, 2])
@virtual
async def test_one_absurd_time_closes_nothing(cluster, absurd, place):
    query, source = await started(cluster)
    seconds = [5, 6, 7]
    await send(source, *seconds[:place], absurd, *seconds[place:])
    assert await closed(query) == []
    await source.close()
    assert await closed(query) == ["0:3", f"{absurd}:1"]
    await send(cluster.source(cluster.members[0]), 60, 120)
    assert await closed(query) == ["60:1"]


@virtual
async def test_a_clock_in_the_future_closes_nothing_however_often_it_is_read(cluster):
    query, source = await started(cluster)
    await send(source, 5, 6, 900 * YEAR_S, 900 * YEAR_S + 1)
    assert await closed(query, 20) == []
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
async def test_silence_closes_a_live_streams_window_but_not_a_replays(cluster, monkeypatch):
    query, source = await started(cluster)
    await send(source, 5, 6)
    assert await closed(query, 300) == []
    pass_wall_time_with_the_loop(monkeypatch, at(10))
    await send(source, 10)
    assert await closed(query, 53) == []
    assert await closed(query, 3) == ["0:3"]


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
async def test_in_a_live_stream_a_time_that_has_yet_to_come_needs_bearing_out(cluster, monkeypatch):
    pass_wall_time_with_the_loop(monkeypatch, at(0))
    query, source = await started(cluster)
    await send(source, 0, 1, 300)
    assert await closed(query) == []
    await send(source, 2, 3)
    assert (await closed(query), query.late) == ([], 0)
    await send(source, 400, 500)
    assert await closed(query) == ["0:4", "300:1", "360:1"]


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
    assert await closed(query, 8) == ["0:1"]
    await send(cluster.source(node), 62)
    assert await closed(query, 8) == []
    if restarts:
        await query.unsubscribe()
        query = await receiver.query(MINUTES, **options)
    await send(source, 135, 190, 250)
    assert await closed(query, 8) == ["60:2?", "120:1?", "180:1"]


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
