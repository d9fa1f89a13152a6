"""Every kind of window on the Intel lab's readings, against DuckDB in batch."""

import asyncio
import json
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import duckdb
import pytest

from nexusnotify.model import time_at
from tests.cli.commands import running_node, started
from tests.query.readings import assert_same_rows, final
from tests.support import until

READINGS = Path(__file__).parents[3] / "shared/data/intel-lab/readings.txt.gz"
pytestmark = pytest.mark.skipif(not READINGS.exists(), reason="the public data is not here")

LATENESS_S = 300
MINUTE = 60_000_000
PATIENCE_S = 600
WHERE, HAVING = "temperature < 60 AND humidity * 2 > 50", "count(*) > 2"
PLAIN = (
    "count(*) AS n, count(light) AS lit, sum(voltage) AS total, avg(temperature) AS mean, "
    "min(humidity) AS low, max(light) AS high, stddev(temperature) AS spread"
)
# Each as we write it, and for DuckDB the readings with their window, and that window's bounds.
WINDOWS = {
    "tumble": (
        "TUMBLE(time, INTERVAL 10 MINUTES)",
        f"SELECT *, us - us % {10 * MINUTE} AS w FROM kept",
        f"w, w + {10 * MINUTE}",
    ),
    "hop": (
        "HOP(time, INTERVAL 20 MINUTES, INTERVAL 50 MINUTES)",
        f"SELECT *, us - us % {20 * MINUTE} - back * {20 * MINUTE} AS w "
        f"FROM kept, range(3) AS steps(back) WHERE us < w + {50 * MINUTE}",
        f"w, w + {50 * MINUTE}",
    ),
    "session": (
        "SESSION(time, INTERVAL 2 MINUTES)",
        "SELECT *, sum(opens) OVER own AS w FROM (SELECT *, "
        f"coalesce(us - lag(us) OVER own >= {2 * MINUTE}, true)::INT AS opens FROM kept)",
        f"min(us), max(us) + {2 * MINUTE}",
    ),
    "count": (
        "COUNT_WINDOW(25)",
        "SELECT *, (row_number() OVER own - 1) // 25 AS w FROM kept",
        "min(us), max(us)",
    ),
}
ORDERS = {"sorted": "us", "shuffled": f"us + hash(us, key) % {LATENESS_S * 1_000_000}"}


def sql_for(kind: str, order: str) -> str:
    return (
        f"SELECT key, window_start, window_end, {PLAIN}, first(temperature) AS earliest, "
        f'last(temperature) AS latest FROM "lab/{order}" WHERE {WHERE} '
        f"GROUP BY key, {WINDOWS[kind][0]} HAVING {HAVING}"
    )


def load(database, before: str) -> None:
    """A table for each order, in which `seq` is the order of publishing."""
    numbers = dict.fromkeys(("temperature", "humidity", "light", "voltage"), "DOUBLE")
    columns = {"day": "DATE", "clock": "TIME", "epoch": "INT", "key": "TEXT", **numbers}
    database.execute(
        f"CREATE TABLE lab AS SELECT epoch_us(day + clock) AS us, key, {', '.join(numbers)} "
        f"FROM read_csv(?, delim = ' ', header = false, auto_detect = false, columns = {columns}, "
        "null_padding = true) WHERE day < ?::DATE",
        [str(READINGS), before],
    )
    for order, place in ORDERS.items():
        numbered = f"row_number() OVER (ORDER BY {place}, key) AS seq"
        database.execute(f"CREATE TABLE {order} AS SELECT *, {numbered} FROM lab")


def batch_rows(database, kind: str, order: str) -> list[dict]:
    _, windowed, bounds = WINDOWS[kind]
    result = database.execute(
        f"WITH kept AS (FROM {order} WHERE {WHERE}) "
        f"SELECT key, {bounds}, {PLAIN}, first(temperature ORDER BY us, seq) AS earliest, "
        "last(temperature ORDER BY us, seq) AS latest "
        f"FROM ({windowed.replace('OVER own', 'OVER (PARTITION BY key ORDER BY us, seq)')}) "
        f"GROUP BY key, w HAVING {HAVING}"
    )
    names = ["key", "window_start", "window_end", *(one[0] for one in result.description[3:])]
    return [
        dict(zip(names, (key, time_at(start), time_at(end), *rest), strict=True))
        for key, start, end, *rest in result.fetchall()
    ]


async def publish(source, order: str, readings: list[tuple]) -> None:
    for us, key, temperature, humidity, light, voltage, _ in readings:
        data = {"temperature": temperature, "humidity": humidity, "light": light}
        await source.publish(f"lab/{order}", data | {"voltage": voltage}, key=key, time=time_at(us))
    await source.flush()


class Command:
    """A query in a process that keeps a checkpoint. Each of its lives prints to its own file."""

    def __init__(self, stack: ExitStack, url: str, kind: str, folder: Path) -> None:
        self._stack, self._stem = stack, folder / kind
        self._flags = sql_for(kind, "sorted"), "--json", "--idle=600", f"--node={url}"
        self.outputs: list[Path] = []

    async def start(self) -> None:
        self.outputs.append(self._stem.with_suffix(f".{len(self.outputs)}"))
        with self.outputs[-1].open("w") as output:
            self.process = self._stack.enter_context(
                started("query", *self._flags, f"--checkpoint={self._stem}", stdout=output)
            )
        assert await asyncio.to_thread(self.process.stderr.readline) == "subscribed\n"

    async def printed(self, seq: int) -> None:
        await until(lambda: f'"seq":{seq},'.encode() in self.outputs[-1].read_bytes(), PATIENCE_S)

    def rows(self) -> list[dict]:
        by_id: dict[str, str] = {}
        for output in self.outputs:
            for line in output.read_text().split("\n")[:-1]:  # the kill may cut the last short
                assert by_id.setdefault(json.loads(line)["id"], line) == line
        rows = [json.loads(line)["data"] for line in by_id.values()]
        bounds = "window_start", "window_end"
        return [row | {name: datetime.fromisoformat(row[name]) for name in bounds} for row in rows]


@pytest.mark.parametrize(
    ("before", "count"),
    [
        pytest.param("2004-02-29", 82_210, id="the first day"),
        pytest.param("2005-01-01", 612_445, id="all", marks=pytest.mark.bench),
    ],
)
@pytest.mark.timeout(PATIENCE_S)
async def test_windows_give_the_batch_rows_sorted_shuffled_and_across_a_kill(
    cluster, tmp_path, before, count
):
    with duckdb.connect(config={"threads": 1}) as database:
        load(database, before)
        readings = {one: database.sql(f"FROM {one} ORDER BY seq").fetchall() for one in ORDERS}
        wanted = {(k, order): batch_rows(database, k, order) for k in WINDOWS for order in ORDERS}
    assert len(readings["sorted"]) == count
    assert [one[0] for one in readings["shuffled"]] != [one[0] for one in readings["sorted"]]

    with ExitStack() as stack:
        _, url = stack.enter_context(running_node())
        commands = {kind: Command(stack, url, kind, tmp_path) for kind in WINDOWS}
        await asyncio.gather(*(one.start() for one in commands.values()))
        receiver, got, queries = cluster.receiver(url), {case: [] for case in wanted}, []
        for (kind, order), rows in got.items():
            lateness = LATENESS_S if order == "shuffled" else 0
            sql = sql_for(kind, order)
            queries.append(await receiver.query(sql, rows.append, lateness=lateness, idle=600))

        third = len(readings["sorted"]) // 3
        async with cluster.source(url, hold=60) as source:
            await publish(source, "sorted", readings["sorted"][:third])
            await asyncio.gather(*(one.printed(100) for one in commands.values()))
            await publish(source, "sorted", readings["sorted"][third : 2 * third])
            for one in commands.values():
                one.process.kill()
                one.process.wait()
            await asyncio.gather(
                publish(source, "sorted", readings["sorted"][2 * third :]),
                *(one.start() for one in commands.values()),
            )
        async with cluster.source(url, hold=60) as source:
            await publish(source, "shuffled", readings["shuffled"])

        await until(lambda: all(len(got[one]) >= len(wanted[one]) for one in got), PATIENCE_S)
        for query in queries:
            await query.finish()
        await receiver.close()
        for kind, one in commands.items():
            await one.printed(len(wanted[kind, "sorted"]))
            one.process.terminate()
            assert (one.process.wait(), one.process.stderr.read()) == (0, "")

    assert [query.late for query in queries] == [0] * len(queries)
    for case, rows in got.items():
        assert_same_rows([row.data for row in rows], wanted[case])
    for kind, one in commands.items():
        assert_same_rows(one.rows(), wanted[kind, "sorted"])


FILES = {
    "intel": (
        READINGS,
        (
            "--columns=day,clock,epoch,mote,v,humidity,light,voltage",
            "--key=mote",
            "--time=day,clock",
            "--timezone=UTC",
        ),
        "SELECT epoch_us(column0::DATE + column1::TIME) us, column3 AS key, column4::DOUBLE AS v "
        "FROM read_csv(?, delim = ' ', header = false, all_varchar = true, null_padding = true)",
    ),
    "austin": (
        READINGS.parents[1] / "austin-buses/2016-02-07.csv.gz",
        ("--key=vehicle_id", "--time=timestamp"),
        "SELECT epoch_us(timestamp::TIMESTAMPTZ) AS us, vehicle_id AS key, speed::DOUBLE AS v "
        "FROM read_csv(?, all_varchar = true)",
    ),
}


@pytest.mark.parametrize("name", ["austin", pytest.param("intel", marks=pytest.mark.bench)])
@pytest.mark.timeout(PATIENCE_S)
async def test_a_file_as_it_comes_gives_the_batch_rows_with_no_options(cluster, name):
    path, flags, loading = FILES[name]
    columns = "count(*) AS n, avg({0}) AS mean, max({0}) AS high"
    with running_node() as (_, url), duckdb.connect(config={"threads": 1}) as database:
        database.execute(
            f"CREATE TABLE kept AS SELECT *, row_number() OVER () AS seq FROM ({loading})",
            [str(path)],
        )
        receiver, got, gaps = cluster.receiver(url), {kind: [] for kind in WINDOWS}, []
        ours = columns.format("v" if name == "intel" else "speed")
        queries = [
            await receiver.query(
                f"SELECT key, window_start, window_end, {ours} FROM 'file' GROUP BY key, {window}",
                got[kind].append,
                on_gap=gaps.append,
            )
            for kind, (window, _, _) in WINDOWS.items()
        ]
        with started("pub", "file", f"--file={path}", *flags, f"--node={url}") as pub:
            assert await asyncio.to_thread(pub.wait) == 0, pub.stderr.read()
        for query in queries:
            await query.finish()
        assert gaps == []
        for kind, (_, windowed, bounds) in WINDOWS.items():
            windowed = windowed.replace("OVER own", "OVER (PARTITION BY key ORDER BY us, seq)")
            found = f"SELECT key, {bounds}, {columns.format('v')} FROM ({windowed}) GROUP BY key, w"
            names = "key", "window_start", "window_end", "n", "mean", "high"
            wanted = [
                dict(zip(names, (key, time_at(start), time_at(end), *rest), strict=True))
                for key, start, end, *rest in database.execute(found).fetchall()
            ]
            assert_same_rows(final(got[kind]), wanted)
