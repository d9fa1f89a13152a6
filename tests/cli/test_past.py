"""`latest`, `history` and `--start` at a time, at a node that has been killed and started again."""

import asyncio
import csv
import json
import signal
from datetime import UTC, datetime, timedelta

import pytest

from nexusnotify.sync import NotificationSource
from tests.cli.commands import finished, running_node, started
from tests.storage.disks import Disks, at, publish

MANY = 30_000


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    flag = f"--data-dir={tmp_path_factory.mktemp('node')}"
    with running_node(flag) as (_, first), NotificationSource(first, name="buses") as source:
        source.advertise("bus", units={"speed": "m/s"})
        for second, key, x in (0, "a", 1), (60, "b", 1), (120, "a", 2), (30, "b", 3):
            source.publish("bus", {"speed": x}, key=key, time=at(second), location=(x, 5))
        for hours in (3, 0.5):
            source.publish("door", hours, time=datetime.now(UTC) - timedelta(hours=hours))
        for number in range(MANY):
            source.publish("many", number)
    with running_node(flag) as (_, second):
        yield second


def printed(url, words, *more):
    result = finished(*words.split(), *more, "--node", url)
    assert result.returncode == 0, result.stderr
    assert result.stderr == "" or "subscribed" in result.stderr
    return result.stdout.splitlines()


def test_latest_prints_the_newest_of_each_key(url):
    assert printed(url, "latest bus") == [
        '2026-01-02T08:02:00Z bus [a] {"speed":2} @ 2,5',
        '2026-01-02T08:01:00Z bus [b] {"speed":1} @ 1,5',
    ]
    assert printed(url, "latest nothing") == []


@pytest.mark.parametrize(
    ("words", "speeds"),
    [
        ("latest bus --key b", [1]),
        ("latest bus --near 1,5,1km", [1]),  # a has left
        ("latest bus --unit speed=km/h --where speed>7", [7.2]),
        ("history bus", [1, 1, 2, 3]),
        ("history bus tram --key b", [1, 3]),
        ("history bus --since 2026-01-02T08:00:30Z --until 2026-01-02T09:02+01:00", [1, 3]),
        ("history bus --near 1,5,1km --where speed=1", [1, 1]),
    ],
)
def test_flags_choose_the_notifications(url, words, speeds):
    lines = map(json.loads, printed(url, words, "--json"))
    assert [one["data"]["speed"] for one in lines] == pytest.approx(speeds)


def test_a_length_of_time_counts_back_from_now(url):
    assert [line.split()[1:] for line in printed(url, "history door --since 1h")] == [
        ["door", "0.5"]
    ]
    assert printed(url, "sub door --start 1h --count 1") == ["door 0.5"]


def test_a_query_and_a_detector_start_at_a_time(url):
    flags = "--start 2026-01-02T08:00:10Z --count 1"
    sql = 'SELECT count(*) AS n FROM "bus" GROUP BY TUMBLE(time, INTERVAL 1 HOUR)'
    assert printed(url, f"query {flags}", sql) == ["n=3"]
    (line,) = printed(url, f"observe bus --speed-above 1 {flags}")
    assert line.startswith("2026-01-02T08:01:00+00:00 b start")


def test_a_long_history_is_whole_as_csv_and_as_geojson(url):
    rows = csv.DictReader(printed(url, "history many --csv"))
    assert [int(row["data"]) for row in rows] == list(range(MANY))
    features = json.loads("".join(printed(url, "history many --geojson")))["features"]
    assert [one["properties"]["data"] for one in features] == list(range(MANY))


def test_a_reader_may_leave_early_but_an_interrupted_answer_is_a_failure(url):
    with started("history", "many", "--node", url) as history:
        history.stdout.readline()
        history.stdout.close()
        assert (history.wait(), history.stderr.read()) == (0, "")
    with started("history", "many", "--node", url) as history:
        history.stdout.readline()
        history.send_signal(signal.SIGINT)
        assert history.wait() == 1 and "cut short" in history.stderr.read()


async def test_what_was_found_is_printed_when_a_node_is_down(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("nexusnotify.node.recall._RETURN_S", 0.3)
    disks = Disks(cluster, tmp_path)
    for name in "ab":
        await publish(await disks.start(name), "bus", [name], key=name)
    await disks.crash("a")
    for command in ("latest", "history"):
        words = command, "bus", "--geojson", "--node", disks.nodes["b"].urls[0]
        result = await asyncio.to_thread(finished, *words)
        features = json.loads(result.stdout)["features"]
        assert ([one["properties"]["key"] for one in features], result.returncode) == (["b"], 1)
        *gaps, last = result.stderr.splitlines()
        assert last.startswith("Error: ") and "cannot be reached" in last and "`" not in last
        assert [line[:4] for line in gaps] == ["gap:"] * (command == "history")


async def test_a_write_that_cannot_be_confirmed_is_an_error_of_one_line(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr("nexusnotify.node.copies.copier._PATIENCE_S", 0.1)
    node = await cluster.node(data_dir=tmp_path, copies=2)
    result = await asyncio.to_thread(finished, "pub", "a", "1", "--node", node.urls[0])
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert "copies is 2" in result.stderr.splitlines()[-1]
