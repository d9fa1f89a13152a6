import json
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nexusnotify_tools.chaos import Cluster
from nexusnotify_tools.checker import History, check
from tests.cli.commands import ENVIRONMENT, Process, finished, started

# Python imports this into every process of a run.
PLANTED_LOSS = """
from nexusnotify import Subscription
honest = Subscription.receive_many
async def lossy(self, most):
    while not (kept := [one for one in await honest(self, most) if one.seq != 20]):
        pass
    return kept
Subscription.receive_many = lossy
"""


@pytest.fixture(autouse=True)
def control_folder(monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """Away from any cluster that the user has up. `tmp_path` can be too long for a socket."""
    with tempfile.TemporaryDirectory() as parent:
        monkeypatch.setenv("XDG_RUNTIME_DIR", parent)
        monkeypatch.setitem(ENVIRONMENT, "XDG_RUNTIME_DIR", parent)
        yield Path(parent, f"nexusnotify-{os.getuid()}")


def printed_urls(up: Process) -> dict[str, str]:
    return dict(map(str.split, iter(up.stdout.readline, "ready\n")))


def test_a_partition_longer_than_the_lease_passes_and_is_reported(tmp_path: Path) -> None:
    scenario = tmp_path / "<i>mine.txt"
    scenario.write_text("nodes 2\noptions --heartbeat 1 --lease 2\n.5s partition n1\n4s end\n")
    result = finished("chaos", "run", scenario.name, "--history", "saved", cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    assert "partition n1" in result.stdout and "the promise held" in result.stdout

    written = tmp_path / "saved", tmp_path / "chaos-<i>mine.html"
    assert [path.stat().st_mode & 0o777 for path in written] == [0o600] * 2
    verdict = check(History.load(tmp_path / "saved"))
    assert verdict.ok and verdict.delivered == verdict.published > 0
    report = (tmp_path / "chaos-<i>mine.html").read_text()
    assert "&lt;i&gt;mine" in report and report.count("<svg") == 5
    assert not any(mark in report for mark in ("<i>", "<script", "://", "src=", "href="))


def test_a_lost_notification_fails_the_run(tmp_path: Path) -> None:
    (tmp_path / "sitecustomize.py").write_text(PLANTED_LOSS)
    (tmp_path / "calm").write_text("nodes 1\n1s end\n")
    planted = ENVIRONMENT | {"PYTHONPATH": str(tmp_path)}
    result = finished("chaos", "run", "calm", cwd=tmp_path, env=planted)
    assert result.returncode == 1
    assert "silent-loss: r1, reading s1, went past 20" in result.stdout
    assert 'class="broken"' in (tmp_path / "chaos-calm.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run typo.txt", "typo.txt:2: 'kil' is not a verb"),
        ("run partitoin", "did you mean partition?"),
        ("run kill --report absent/report.html", "cannot write"),
        ("delay soon", "'soon' is not a time"),
    ],
)
def test_a_mistake_starts_nothing(tmp_path: Path, arguments: str, message: str) -> None:
    (tmp_path / "typo.txt").write_text("nodes 2\n1s kil n1\n")
    result = finished("chaos", *arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and "Starting" not in result.stderr


def test_a_cluster_that_is_up_takes_orders_from_commands_and_python(control_folder: Path) -> None:
    with started("chaos", "up", "--nodes", "2") as up:
        urls = printed_urls(up)
        assert stat.S_IMODE(control_folder.stat().st_mode) == 0o700
        assert "already up" in finished("chaos", "up").stderr
        assert finished("chaos", "stop", "n1").returncode == 0
        assert finished("chaos", "stop", "n1").returncode == 2
        with Cluster.attach() as cluster:
            assert cluster.urls == [urls["n1"], urls["n2"]]
            cluster.freeze("n2")
        nodes = json.loads(finished("chaos", "nodes", "--json").stdout)
        assert [node["state"] for node in nodes] == ["down", "frozen"]
        assert psutil.Process(nodes[1]["pid"]).status() == psutil.STATUS_STOPPED
        up.terminate()
        assert up.wait() == 0
    assert not psutil.pid_exists(nodes[1]["pid"])
    result = finished("chaos", "heal")
    assert result.returncode == 1 and "nexusnotify chaos up" in result.stderr


def test_a_control_folder_that_others_can_enter_is_refused(control_folder: Path) -> None:
    control_folder.mkdir()
    control_folder.chmod(0o755)
    result = finished("chaos", "up")
    assert result.returncode == 1 and "only you can use" in result.stderr


def test_no_child_outlives_a_killed_parent_even_if_frozen() -> None:
    with started("chaos", "up", "--nodes", "2") as up:
        printed_urls(up)
        Cluster.attach().freeze("n1")
        children = psutil.Process(up.pid).children()
        assert len(children) >= 2
    for child in children:
        with suppress(psutil.NoSuchProcess):
            while child.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)

    with started("chaos", "up", "--nodes", "1") as again:  # the name is free again
        assert list(printed_urls(again)) == ["n1"]
