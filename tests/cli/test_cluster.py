import asyncio
import csv
import gzip
import json
import re
from datetime import datetime
from pathlib import Path

import psutil
import pytest

from nexusnotify import NexusNotifyError
from nexusnotify.client.inspection import node_status
from nexusnotify_tools.processes import NodeProcess, local_cluster
from tests.cli.commands import ENVIRONMENT, finished, started, subscribed

BUSES = Path(__file__).parents[3] / "shared" / "data" / "austin-buses" / "2016-02-07.csv.gz"


def test_the_demo_shows_delivery_replicas_and_memory_and_leaves_nothing(tmp_path) -> None:
    folders = dict.fromkeys(("XDG_STATE_HOME", "TMPDIR"), str(tmp_path))
    result = finished("demo", env=ENVIRONMENT | folders)
    assert list(tmp_path.iterdir()) == []
    assert "WARNING" not in result.stderr
    assert (result.returncode, result.stderr) == (0, "")
    assert "node 6 receives building/2.019/enter" in result.stdout
    assert re.search(r"^building/lab/enter +2 +\d \d \d \d \d$", result.stdout, re.MULTILINE)
    assert re.search(r"van-7 +leave +market", result.stdout)
    places = result.stdout.partition("kill -9 every node")[2]
    assert re.search(r"bus-1 +9.186,48.780\n.* van-7 +9.176,48.780", places)
    pids = re.findall(r"tcp://\S+ +(\d+)", result.stdout)
    assert [psutil.pid_exists(int(pid)) for pid in pids] == [False] * 6


def test_nodes_do_not_outlive_a_killed_parent(tmp_path) -> None:
    with started("demo", env=ENVIRONMENT | {"TMPDIR": str(tmp_path)}) as demo:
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
async def test_a_day_of_buses_crosses_three_nodes_in_order_while_the_sources_node_dies() -> None:
    with gzip.open(BUSES, "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 49_081

    def receive(count: int) -> list[dict]:
        return [json.loads(sub.stdout.readline()) for _ in range(count)]

    # The rate keeps the file from ending before the kill. `pub` is told of no other node.
    flags = "--file", str(BUSES), "--key", "vehicle_id", "--time", "timestamp", "--rate", "10000"
    async with local_cluster(3) as nodes:
        with (
            subscribed(nodes[2].url, "bus/*", "--json", "--count", str(len(rows))) as sub,
            started("pub", "bus/{vehicle_id}", *flags, "--node", nodes[1].url) as pub,
        ):
            received = await asyncio.to_thread(receive, 10_000)
            killed_at = (await node_status(nodes[1].url))["sources"][0]["published"]
            await nodes[1].kill()
            received += await asyncio.to_thread(receive, len(rows) - len(received))
            assert (sub.wait(), sub.stdout.read(), sub.stderr.read()) == (0, "", "")
            assert pub.wait() == 0
            assert "lost its node" in pub.stderr.read()
    assert killed_at < len(rows)

    text_columns = ("timestamp", "trip_headsign")
    for seq, (row, got) in enumerate(zip(rows, received, strict=True), 1):
        vehicle = row["vehicle_id"]
        assert (got["seq"], got["event"], got["key"]) == (seq, f"bus/{vehicle}", vehicle)
        assert datetime.fromisoformat(got["time"]) == datetime.fromisoformat(row["timestamp"])
        assert got["data"] == {
            name: None if not cell else cell if name in text_columns else float(cell)
            for name, cell in row.items()
        }
