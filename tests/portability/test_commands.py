"""The core, in processes that lack what only Linux has. This is no test on any other system."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cli.commands import ENVIRONMENT, FREE_PORT, finished, json_lines, started
from tests.discovery.lab import isolated

_HERE = Path(__file__).parent
_PATHS = _HERE / "startup", _HERE.parents[1], os.environ.get("PYTHONPATH")
BARE = ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(str(one) for one in _PATHS if one)}

_LIBRARY = """
import importlib, os, pkgutil
from nexusnotify import sync
from nexusnotify.security.authority import new_secret

secret = new_secret()
with (
    sync.NotificationNode("tcp://127.0.0.1:0", secret=secret) as first,
    sync.NotificationNode("http://127.0.0.1:0", first.urls, secret=secret) as second,
    sync.NotificationReceiver(second.urls, secret=secret) as receiver,
    sync.NotificationSource(first.urls, secret=secret) as source,
):
    subscription = receiver.subscribe("large")
    source.publish("large", bytes(500_000))
    print(len(subscription.receive(timeout=30).data))
print(type(sync.runner.loop()).__module__, hasattr(os, "fork"))
for name in ("nexusnotify", "nexusnotify_overlay", "nexusnotify_transports"):
    for one in pkgutil.walk_packages(importlib.import_module(name).__path__, name + "."):
        if not one.name.startswith("nexusnotify.spark"):
            importlib.import_module(one.name)
"""


def test_the_library_imports_and_delivers_over_tls_on_both_ports() -> None:
    done = subprocess.run(
        [sys.executable, "-c", _LIBRARY], env=BARE, capture_output=True, text=True, timeout=60
    )
    assert (done.stderr, done.stdout) == ("", "500000\ntests.portability.proactor False\n")


def test_the_everyday_commands_work(tmp_path) -> None:
    ports = "--listen", FREE_PORT, "--listen", "http://127.0.0.1:0"
    track = tmp_path / "track.csv"
    times = [f"1969-07-20T20:17:{second}0" for second in range(3)]
    rows = [f"7,{time}Z,9.0{step},48\n" for step, time in enumerate(times)]
    track.write_text("id,time,lon,lat\n" + "".join(rows))
    with ExitStack() as stack:
        node = stack.enter_context(started("node", "--no-discovery", *ports, env=BARE))
        _, url, web = node.stdout.readline().split()
        common = "--node", url, "--json", "--count", "1"
        sub, observe, query = readers = [
            stack.enter_context(started(*arguments, *common, env=BARE))
            for arguments in (
                ("sub", "bus", "--checkpoint", str(tmp_path / "checkpoint")),
                ("observe", "bus", "--speed-above", "25"),
                ("query", "SELECT 6 * 7 AS answer FROM bus"),
            )
        ]
        assert all("subscribed\n" in one.stderr for one in readers)
        columns = "--time=time", "--key=id", "--lon=lon", "--lat=lat"
        sent = finished("pub", "bus", "--file", str(track), *columns, "--node", url, env=BARE)
        assert sent.returncode == 0, sent.stderr
        assert json_lines(sub)[0]["time"].startswith(times[0])
        assert json.loads(observe.stdout.read())["data"]["kind"] == "start"
        assert (observe.wait(), observe.stderr.read()[:23]) == (0, "left open: 1 detection ")
        assert '"answer": 42' in json.dumps(json_lines(query))
        assert url in finished("status", "--node", url, env=BARE).stdout
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(web.replace("/soap", "/metrics")) as metrics:
            assert b"nexusnotify_" in metrics.read()
        node.send_signal(signal.SIGINT)
        assert node.wait() == 0
        assert "Traceback" not in node.stderr.read()


@pytest.mark.bench
def test_the_demo_loses_nothing() -> None:
    done = finished("demo", env=BARE)
    assert done.returncode == 0, done.stderr
    assert "Nothing was lost" in done.stdout


@pytest.mark.network
@isolated
async def test_a_client_finds_a_node_in_either_way() -> None:
    finding = BARE | {"NEXUSNOTIFY_DISCOVERY": "true"}
    for without in ("MDNS", "MULTICAST"):
        variables = finding | {f"NEXUSNOTIFY_{without}": "false"}
        with started("node", "--listen", FREE_PORT, env=variables) as node:
            _, url = node.stdout.readline().split()
            status = await asyncio.to_thread(finished, "status", env=variables)
            assert url in status.stdout, status.stderr


def test_chaos_says_what_it_needs() -> None:
    done = finished("chaos", "up", env=BARE)
    assert done.returncode == 1
    assert "needs Linux" in done.stderr
