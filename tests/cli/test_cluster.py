import asyncio
import csv
import gzip
import re
from datetime import datetime
from pathlib import Path

import psutil
import pytest

from nexusnotify import NexusNotifyError
from nexusnotify_tools.processes import NodeProcess, local_cluster
from tests.cli.commands import finished, json_lines, started, subscribed

BUSES = Path(__file__).parents[3] / "shared" / "data" / "austin-buses" / "2016-02-07.csv.gz"


def test_the_demo_shows_delivery_and_replicas_and_leaves_no_process() -> None:
    result = finished("demo")
    assert (result.returncode, result.stderr) == (0, "")
    assert "node 6 receives building/2.019/enter" in result.stdout
    assert re.search(r"^building/lab/enter +2 +\d \d \d \d \d$", result.stdout, re.MULTILINE)
    assert re.search(r"van-7 +leave +market", result.stdout)
    pids = re.findall(r"tcp://\S+ +(\d+)", result.stdout)
    assert [psutil.pid_exists(int(pid)) for pid in pids] == [False] * 6


def test_nodes_do_not_outlive_a_killed_parent() -> None:
    with started("demo") as demo:
        while "tcp://" not in demo.stdout.readline():
            assert demo.poll() is None
        assert psutil.Process(demo.pid).children()
        demo.kill()
        # The nodes share this pipe, so it ends only when the last of them has.
        demo.communicate(timeout=10)


async def test_a_node_that_cannot_start_is_an_error() -> None:
    with pytest.raises(NexusNotifyError, match="exit code 2"):
        await NodeProcess.start(arguments=["--lease", "0"])


@pytest.mark.skipif(not BUSES.exists(), reason="the public data sets are absent")
async def test_a_day_of_buses_crosses_three_nodes_in_order_and_equal() -> None:
    with gzip.open(BUSES, "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 49_081

    async with local_cluster(3) as nodes:
        with subscribed(nodes[2].url, "bus/*", "--json", "--count", str(len(rows))) as sub:
            flags = ("--file", str(BUSES), "--key", "vehicle_id", "--time", "timestamp")
            received, result = await asyncio.gather(
                asyncio.to_thread(json_lines, sub),
                asyncio.to_thread(
                    finished, "pub", "bus/{vehicle_id}", *flags, "--node", nodes[1].url
                ),
            )
    assert (result.returncode, result.stderr) == (0, "")

    text_columns = ("timestamp", "trip_headsign")
    for seq, (row, got) in enumerate(zip(rows, received, strict=True), 1):
        vehicle = row["vehicle_id"]
        assert (got["seq"], got["event"], got["key"]) == (seq, f"bus/{vehicle}", vehicle)
        assert datetime.fromisoformat(got["time"]) == datetime.fromisoformat(row["timestamp"])
        assert got["data"] == {
            name: None if not cell else cell if name in text_columns else float(cell)
            for name, cell in row.items()
        }
