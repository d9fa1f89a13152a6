"""The containers of a compose project, through the `docker` command."""

import json
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nexusnotify.errors import NexusNotifyError, Timeout

PATIENCE_S = 120.0

_ROLE_LABEL = "nexusnotify.role"
_STATES = {"running": "running", "paused": "frozen"}


@dataclass(frozen=True)
class Container:
    id: str
    image: str
    role: str
    number: int
    state: str
    health: str | None
    pid: int | None
    urls: list[str]
    """Its published ports."""
    addresses: dict[str, str]
    """By network. There are none if it is down, or shares the network of the host."""
    has_ipv6: bool


def containers_of(project: str) -> list[Container]:
    """Only those that ask for it with a role: a project may have other services too."""
    labels = f"com.docker.compose.project={project}", "com.docker.compose.oneoff=False", _ROLE_LABEL
    filters = [f"--filter=label={label}" for label in labels]
    ids = docker("ps", "--all", "--quiet", *filters).split()
    found = map(_container, json.loads(docker("inspect", *ids))) if ids else ()
    return sorted(found, key=lambda container: container.number)


def drop_packets(sender: Container, recipients: Iterable[Container]) -> None:
    """From now on, drop what the sender sends to these and to no others."""
    if not sender.addresses:
        return  # above all, the host's network is not ours to change
    addresses = [
        address
        for recipient in recipients
        for network, address in recipient.addresses.items()
        if network in sender.addresses
    ]
    # A helper holds the privilege for a moment, so that no node ever has it.
    docker(
        *("run", "--rm", "--pull=never", f"--network=container:{sender.id}", "--read-only"),
        *("--user=0", "--cap-drop=ALL", "--cap-add=NET_ADMIN", "--entrypoint=python"),
        *(sender.image, "-I", "-c", Path(__file__).with_name("arp.py").read_text(), *addresses),
    )


def docker(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["docker", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=PATIENCE_S,
        )
    except FileNotFoundError:
        raise NexusNotifyError("there is no `docker` command; install it, or mend PATH") from None
    except subprocess.TimeoutExpired:
        raise Timeout(f"`docker {arguments[0]}` did not end within {PATIENCE_S:g} s") from None
    if done.returncode:
        raise NexusNotifyError(f"`docker {arguments[0]}` failed: {' '.join(done.stderr.split())}")
    return done.stdout


def _container(details: dict[str, Any]) -> Container:
    labels, state = details["Config"]["Labels"], details["State"]
    networks = details["NetworkSettings"]["Networks"] or {}
    published = (details["NetworkSettings"]["Ports"] or {}).get("8100/tcp") or []
    return Container(
        id=details["Id"],
        image=details["Image"],
        role=labels[_ROLE_LABEL],
        number=int(labels["com.docker.compose.container-number"]),
        state=_STATES.get(state["Status"], "down"),
        health=(state.get("Health") or {}).get("Status"),
        pid=state["Pid"] or None,
        urls=[_url(port["HostIp"], port["HostPort"]) for port in published],
        addresses={name: its["IPAddress"] for name, its in networks.items() if its["IPAddress"]},
        has_ipv6=any(its["GlobalIPv6Address"] for its in networks.values()),
    )


def _url(host: str, port: str) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"
