"""Counts and shape only: speed depends on the machine."""

import json
import signal
from contextlib import suppress

import psutil
import pytest

from nexusnotify.client.inspection import node_status
from nexusnotify.security.authority import new_secret
from nexusnotify_tools.bench.systems import OURS_WITH_TLS, OVER_SOAP
from nexusnotify_tools.bench.systems.nats_core import NatsCore
from nexusnotify_tools.bench.workload import Workload
from tests.cli.commands import finished, running_node, started, with_variables
from tests.support import take_data

TINY = ("bench", "--count", "50", "--runs", "1")


def test_every_system_delivers_everything_through_one_and_two_nodes() -> None:
    # The user's own cluster has nothing to do with those that the command starts.
    done = finished(*TINY, "--json", env=with_variables(secret=new_secret(), cluster="mine"))
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    peers = [] if NatsCore().missing() else ["NATS core"]
    ratios = {"NexusNotify": peers, "NexusNotify with TLS": ["NexusNotify"]}
    ratios |= {peer: [] for peer in peers}
    assert [(r["nodes"], r["system"], list(r["ratio_to"])) for r in report["results"]] == [
        (nodes, system, compared_with)
        for nodes in (1, 2)
        for system, compared_with in ratios.items()
    ]
    plain, tls = report["results"][:2]
    assert tls["ratio_to"]["NexusNotify"] == tls["median_rate"] / plain["median_rate"]
    for result in report["results"]:
        assert [result[name] for name in ("sent", "received", "lost", "faulty")] == [100, 100, 0, 0]
        assert list(result["latency_us"]) == ["p50", "p90", "p99"]
    assert report["size_bytes"] == 1243
    assert report["idle_node"]["resident_bytes"] > 0
    assert ("Skipping NATS core" in done.stderr) == (not peers)


@pytest.mark.parametrize("system", OVER_SOAP[1:], ids=lambda system: system.name)
async def test_the_service_takes_the_calls_that_the_benchmark_writes(cluster, system) -> None:
    node = await cluster.node(listen="http://127.0.0.1:0")
    subscription = await cluster.receiver(node).subscribe("e")
    await system.send(node.urls[0], "e", Workload(3, 1243))
    assert list(map(len, await take_data(subscription, 4))) == [0, 1243, 1243, 1243]


@pytest.mark.bench
def test_each_soap_case_delivers_everything_and_has_its_echo() -> None:
    done = finished("bench", "--soap", "--count", "4800", "--runs", "1", "--json")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)["results"]
    assert [
        (r["system"], r["per_request"], r["sent"], r["lost"], r["faulty"]) for r in results
    ] == [
        ("SOAP transport", 316, 600, 0, 0),
        ("Batched foreign calls", 100, 120, 0, 0),
        ("Single foreign calls", 1, 24, 0, 0),
    ]
    assert all(r["median_rate"] > 0 and r["echo_median_rate"] > 0 for r in results)


async def test_the_tls_case_has_tls() -> None:
    secret = OURS_WITH_TLS.variables()["NEXUSNOTIFY_SECRET"]
    async with OURS_WITH_TLS.servers(1) as (url,):
        assert (await node_status(url, secret=secret))["secure"]


def test_a_given_node_is_measured_alone(tmp_path) -> None:
    (tmp_path / "secret").write_text(new_secret())
    access = ("--secret-file", str(tmp_path / "secret"), "--cluster", "lab")
    with running_node(*access) as (_, url):
        done = finished(*TINY, "--node", url, *access)
    assert done.returncode == 0, done.stderr
    assert "MEDIAN/S" in done.stdout and "NexusNotify with TLS" in done.stdout
    assert "NATS" not in done.stdout and "idle" not in done.stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda s: s.name)
def test_no_child_outlives_the_command(ending: signal.Signals) -> None:
    with started(*TINY) as process:
        # By the second case there are idle nodes, and soon servers and workers too.
        progress = (line for line in process.stderr if line.startswith("run "))
        next(progress), next(progress)
        children: list[psutil.Process] = []
        while len(children) < 5 and process.poll() is None:
            children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending)
        assert "Traceback" not in process.stderr.read()  # which ends when its last writer does
    for child in children:
        with suppress(psutil.NoSuchProcess):
            while child.status() != psutil.STATUS_ZOMBIE:
                pass
