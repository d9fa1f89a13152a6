"""What `chaos --compose` asks of an engine, which is a fake here. tests/docker has a real one."""

import json
from pathlib import Path
from typing import Any

import pytest

from nexusnotify import InvalidArgument, NexusNotifyError, NodeUnreachable
from nexusnotify_tools.chaos import Cluster, compose, containers
from tests.cli.commands import ENVIRONMENT, finished


class Engine:
    """Three nodes and a source. A container that starts gets the next address, and no cuts."""

    def __init__(self) -> None:
        self.roles = {"n1": "node", "n2": "node", "n3": "node", "s1": "source"}
        self.addresses = {name: f"10.0.0.{at}" for at, name in enumerate(self.roles, 1)}
        self.dropped: dict[str, set[str]] = {}
        self.ipv6 = ""
        self._starts = len(self.roles)

    def __call__(self, command: str, *arguments: str) -> str:
        if command == "ps":
            ours = "--filter=label=com.docker.compose.project=nexusnotify" in arguments
            return "\n".join(self.roles if ours else ())
        if command == "inspect":
            return json.dumps([self._details(name) for name in arguments])
        if command == "run":
            [name] = [one.split(":")[1] for one in arguments if one.startswith("--network")]
            self.dropped[name] = set(arguments[arguments.index("-c") + 2 :])
            return ""
        for name in arguments:
            self._starts += 1
            self.addresses[name] = {"kill": "", "start": f"10.0.0.{self._starts}"}[command]
            self.dropped.pop(name, None)
        return ""

    def cuts(self) -> set[str]:
        names = {address: name for name, address in self.addresses.items()}
        return {f"{one}>{names.get(to, to)}" for one, its in self.dropped.items() for to in its}

    def _details(self, name: str) -> dict[str, Any]:
        up = bool(address := self.addresses[name])
        number = {"com.docker.compose.container-number": name[1:]}
        return {
            "Id": name,
            "Image": "image",
            "Config": {"Labels": {"nexusnotify.role": self.roles[name], **number}},
            "State": {"Status": "running" if up else "exited", "Pid": 7 if up else 0},
            "NetworkSettings": {
                "Networks": {"default": {"IPAddress": address, "GlobalIPv6Address": self.ipv6}},
                "Ports": {"8100/tcp": [{"HostIp": "127.0.0.1", "HostPort": "8100"}]} if up else {},
            },
        }


@pytest.fixture
def engine(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> Engine:
    engine = Engine()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.delenv("COMPOSE_PROJECT_NAME", raising=False)
    for module in compose, containers:
        monkeypatch.setattr(module, "docker", engine)
    return engine


def test_cuts_add_up_across_commands_until_they_are_healed(engine: Engine) -> None:
    Cluster.attach_compose().partition("n1")
    Cluster.attach_compose().one_way("clients", to="n2")
    assert engine.cuts() == {"n1>n2", "n1>n3", "n2>n1", "n3>n1", "s1>n2"}
    Cluster.attach_compose().heal()
    Cluster.attach_compose().restart("n1")
    assert engine.cuts() == set()


def test_a_cut_follows_a_node_to_its_new_address(engine: Engine) -> None:
    cluster = Cluster.attach_compose()
    cluster.partition("n1", "n2")
    cluster.kill("n1")
    assert engine.cuts() == set()  # another container may be given the old address
    with pytest.raises(NodeUnreachable, match="no published port"):
        cluster.url("n1")
    cluster.restart("n1")
    assert engine.cuts() == {"n1>n2", "n2>n1"}


def test_heal_mends_cuts_of_which_there_is_no_record(engine: Engine) -> None:
    engine.dropped["n3"] = {engine.addresses["n1"]}
    Cluster.attach_compose().heal()
    assert engine.cuts() == set()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("kill n1 n4", "'n4' is not a node"),
        ("thaw n1", "which is running"),
        ("delay 1s", "does not work on containers"),
    ],
)
def test_a_mistake_changes_nothing(engine: Engine, fault: str, message: str) -> None:
    with pytest.raises(InvalidArgument, match=message):
        Cluster.attach_compose().inject(fault)
    assert all(engine.addresses.values()) and not engine.dropped


def test_a_cut_that_ipv6_would_get_round_is_refused(engine: Engine) -> None:
    engine.ipv6 = "fd00::2"
    with pytest.raises(NexusNotifyError, match="IPv6"):
        Cluster.attach_compose().partition("n1")


def test_the_project_is_named_as_for_compose(engine: Engine, monkeypatch) -> None:
    monkeypatch.setenv("COMPOSE_PROJECT_NAME", "other")
    with pytest.raises(NexusNotifyError, match="project other has no nodes"):
        Cluster.attach_compose()
    assert list(Cluster.attach_compose("nexusnotify").nodes) == ["n1", "n2", "n3"]
    with pytest.raises(InvalidArgument, match="lower-case"):
        Cluster.attach_compose("../up")


def test_the_command_says_so_if_there_is_no_docker(tmp_path: Path) -> None:
    bare = ENVIRONMENT | {"PATH": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    result = finished("chaos", "heal", "--compose", env=bare)
    assert result.returncode == 1 and "no `docker` command" in result.stderr
