"""Counts and shape only: speed depends on the machine."""

import asyncio
import json
import signal
from contextlib import suppress

import psutil
import pytest
from click.testing import CliRunner

from nexusnotify.client.inspection import node_status
from nexusnotify.errors import NexusNotifyError
from nexusnotify.security.authority import new_secret
from nexusnotify_tools.bench import scale, systems
from nexusnotify_tools.bench.cases import CASES, Entry
from nexusnotify_tools.bench.plan import Choice
from nexusnotify_tools.bench.scale.outcome import Outcome
from nexusnotify_tools.bench.suite import run_suite
from nexusnotify_tools.bench.systems import OURS_WITH_TLS, OVER_SOAP, programs
from nexusnotify_tools.bench.systems.nexus_crowded import NexusCrowded
from nexusnotify_tools.bench.trial import run_trial
from nexusnotify_tools.bench.workload import Supply, Workload
from nexusnotify_tools.cli.bench import command
from tests.cli.commands import finished, running_node, started, with_variables
from tests.support import take_data

TINY = ("bench", "--count", "50", "--runs", "1")
# The tests of the command cover NexusNotify with and without TLS, and `-m bench` the rest.
ENTRIES = [
    Entry(systems.OURS_EMBEDDED, 0),
    Entry(systems.OURS_RECORDS),
    Entry(systems.OURS_SYNC),
    Entry(systems.ZENOH),
    Entry(systems.NATS_RECORDS, 2),
    Entry(systems.JETSTREAM),
    Entry(systems.MOSQUITTO),
]


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.system.name)
async def test_a_system_delivers_everything(entry: Entry) -> None:
    if remedies := entry.system.missing():
        pytest.skip("; ".join(remedies))
    async with entry.system.servers(entry.nodes) as servers:
        trial = await run_trial(entry.system, servers, Workload(1243, count=250))
    assert (trial.sent, trial.received, trial.faulty) == (250, 250, 0)
    assert ("servers" in trial.usage) == bool(entry.nodes)


def test_a_chosen_case_is_reported_and_drawn(tmp_path) -> None:
    # The user's own cluster has nothing to do with those that the command starts.
    done = finished(
        *(*TINY, "--case", "latency", "--system", "nexusnotify"),
        *("--json", "--plot", str(tmp_path / "plot.svg")),
        env=with_variables(secret=new_secret(), cluster="mine"),
    )
    assert done.returncode == 0, done.stderr
    (case,) = json.loads(done.stdout)["cases"]
    (result,) = case["results"]
    assert [result[name] for name in ("sent", "received", "lost", "faulty")] == [50, 50, 0, 0]
    assert list(result["latency_us"]) == ["p50", "p90", "p99", "p99.9"]
    assert list(result["processor_us"]) == ["source", "servers", "receiver"]
    assert min(result["peak_bytes"].values()) > 1e6
    assert case["title"] in (tmp_path / "plot.svg").read_text()


@pytest.mark.bench
@pytest.mark.timeout(600)
def test_every_case_delivers_everything() -> None:
    with started(*TINY, "--json") as process:
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    report = json.loads(output)
    assert [case["name"] for case in report["cases"]] == list(CASES)
    assert {(r["received"], r["faulty"]) for c in report["cases"] for r in c["results"]} == {
        (50, 0)
    }
    assert report["idle_node"]["resident_bytes"] > 0


async def test_a_missing_peer_is_skipped_with_the_remedy(monkeypatch) -> None:
    monkeypatch.setattr(programs, "find_program", lambda _: None)
    said: list[str] = []
    with pytest.raises(NexusNotifyError, match="none of the chosen systems is installed"):
        await run_suite(Choice(families=["mosquitto"]), 1, said.append)
    assert said[0].startswith("Skipping mosquitto") and "apt install mosquitto" in said[0]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--case", "one"], "choose from one-node"),
        (["--scale", "--case", "one-node"], "'one-node' is not a case"),
        (["--scale", "--runs", "2"], "--scale cannot be used with --runs"),
        (["--plot", "no/such.svg"], "not a folder"),
    ],
)
def test_wrong_flags_are_refused_before_anything_runs(flags, complaint) -> None:
    done = CliRunner().invoke(command, flags)
    assert done.exit_code == 2 and complaint in done.output


def test_scale_findings_are_printed_and_only_a_loss_is_a_failure(monkeypatch) -> None:
    async def run_scale(cases, say):
        if "crowd" in cases:
            return Outcome(owed=5, missing=1).findings("crowd")
        return [scale.Finding(case, "time", 21.5, "s", "under 20", False) for case in cases]

    def run_plainly(coroutine):
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(coroutine)

    monkeypatch.setattr(scale, "run_scale", run_scale)
    # The real one would take over this process's signals.
    monkeypatch.setattr("nexusnotify_tools.cli.bench.run", run_plainly)
    flags = ["--scale", "--case", "events"]
    table = CliRunner().invoke(command, [*flags, "--markdown"]).output
    assert "| events | time | 21.50 s | under 20 | NOT MET |" in table
    (finding,) = json.loads(CliRunner().invoke(command, [*flags, "--json"]).output)["findings"]
    assert (finding["value"], finding["met"]) == (21.5, False)
    assert CliRunner().invoke(command, flags).exit_code == 0
    lossy = CliRunner().invoke(command, ["--scale", "--case", "crowd"])
    assert lossy.exit_code == 1 and "all 5" in lossy.output and "lost" in str(lossy.exception)


async def test_the_crowded_node_is_measured_once_it_has_its_subscriptions() -> None:
    async with NexusCrowded(1500).servers(1) as servers:
        assert servers.subscription_bytes


@pytest.mark.parametrize("system", OVER_SOAP[1:], ids=lambda system: system.name)
async def test_the_service_takes_the_calls_that_the_benchmark_writes(cluster, system) -> None:
    node = await cluster.node(listen="http://127.0.0.1:0")
    subscription = await cluster.receiver(node).subscribe("e")
    await system.send(node.urls[0], "e", Supply(Workload(1243, count=3)))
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
    async with OURS_WITH_TLS.servers(1) as servers:
        secret = servers.variables["NEXUSNOTIFY_SECRET"]
        assert (await node_status(servers.urls[0], secret=secret))["secure"]


def test_a_given_node_is_measured_alone(tmp_path) -> None:
    (tmp_path / "secret").write_text(new_secret())
    access = ("--secret-file", str(tmp_path / "secret"), "--cluster", "lab")
    with running_node(*access) as (_, url):
        done = finished(*TINY, "--case", "one-node", "--node", url, *access)
    assert done.returncode == 0, done.stderr
    assert "MEDIAN/S" in done.stdout and "NexusNotify with TLS" in done.stdout
    assert "NATS" not in done.stdout and "idle" not in done.stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda s: s.name)
def test_no_child_outlives_the_command(ending: signal.Signals) -> None:
    with started("bench", "--case", "one-node", "--system", "nexusnotify") as process:
        children: list[psutil.Process] = []
        while len(children) < 2 and process.poll() is None:
            children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending)
        assert "Traceback" not in process.stderr.read()  # which ends when its last writer does
    for child in children:
        with suppress(psutil.NoSuchProcess):
            while child.status() != psutil.STATUS_ZOMBIE:
                pass
