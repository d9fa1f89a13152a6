"""The carrying out of faults on a cluster that `docker compose up` started."""

import asyncio
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
from filelock import FileLock

from nexusnotify.errors import InvalidArgument, NexusNotifyError, Timeout
from nexusnotify.limits import quoted
from nexusnotify_tools.chaos.containers import (
    PATIENCE_S,
    Container,
    containers_of,
    docker,
    drop_packets,
)
from nexusnotify_tools.chaos.control import private_directory
from nexusnotify_tools.chaos.faults import LINK_VERBS, Fault, parse_fault
from nexusnotify_tools.chaos.situation import ROLES, Situation
from nexusnotify_tools.chaos.testbed import NodeInfo

_DEFAULT_PROJECT = "nexusnotify"  # the `name` in docker-compose.yml
_COMMANDS = {
    "kill": ("kill",),
    "stop": ("stop", "-t", "5"),
    "freeze": ("pause",),
    "thaw": ("unpause",),
}
_POLL_S = 0.5

# The ids of a sender and a recipient. Ids, so that cuts do not outlive `docker compose down`.
Cuts = set[tuple[str, str]]


class Project:
    """Stands in for a testbed. It asks the engine afresh each time, since compose may scale."""

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = os.environ.get("COMPOSE_PROJECT_NAME") or _DEFAULT_PROJECT
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,199}", name):
            raise InvalidArgument(
                f"the project is {quoted(name)}; give lower-case letters, digits, - and _"
            )
        self._name = name
        # A restarted container has an empty ARP table and may have a new address, so the cuts
        # have to be remembered outside it.
        self._cuts_path = private_directory() / f"{name}.cuts"

    async def inject(self, text: str) -> None:
        """Return once the fault is in force. Cancelling does not stop one that has begun."""
        fault = parse_fault(text)
        if fault.verb in ("delay", "throttle"):
            raise InvalidArgument(
                f"{fault.verb} does not work on containers; use `nexusnotify chaos up` for that"
            )
        await asyncio.to_thread(self._inject, fault)

    async def describe(self) -> list[NodeInfo]:
        nodes = _nodes(await asyncio.to_thread(self._containers))
        return [NodeInfo(name, node.urls, node.state, node.pid) for name, node in nodes.items()]

    async def close(self) -> None:
        """The containers are compose's to shut down."""

    def _inject(self, fault: Fault) -> None:
        with FileLock(f"{self._cuts_path}.lock"):
            containers = self._containers()
            nodes = _nodes(containers)
            situation = Situation(list(nodes))
            situation.states.update({name: node.state for name, node in nodes.items()})
            situation.apply(fault)
            if fault.verb == "heal":
                # Everywhere, since it must mend even cuts that we have no record of.
                self._enforce(set(), {container.id for container in containers})
                return
            cuts = self._recall()
            if fault.verb in LINK_VERBS:
                cuts |= _cuts_of(situation, containers)
            else:
                _act(fault.verb, [nodes[name] for name in fault.names])
            if fault.verb not in ("freeze", "thaw"):
                self._enforce(cuts, {sender for sender, _ in cuts})
        if fault.verb == "restart":
            self._await_health(fault.names)

    def _containers(self) -> list[Container]:
        containers = containers_of(self._name)
        if not _nodes(containers):
            raise NexusNotifyError(
                f"the compose project {self._name} has no nodes; "
                "start it with `docker compose up`, or give its name with --name"
            )
        return containers

    def _recall(self) -> Cuts:
        try:
            return msgspec.json.decode(self._cuts_path.read_bytes(), type=Cuts)
        except (FileNotFoundError, msgspec.DecodeError):
            return set()

    def _enforce(self, cuts: Cuts, senders: set[str]) -> None:
        self._cuts_path.write_bytes(msgspec.json.encode(cuts))
        containers = self._containers()

        def cut(sender: Container) -> None:
            drop_packets(sender, [one for one in containers if (sender.id, one.id) in cuts])

        with ThreadPoolExecutor() as pool:
            list(pool.map(cut, [one for one in containers if one.id in senders]))

    def _await_health(self, names: tuple[str, ...]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while waiting := [
            name
            for name, node in _nodes(self._containers()).items()
            if name in names and (node.state == "down" or node.health not in (None, "healthy"))
        ]:
            if time.monotonic() > deadline:
                raise Timeout(
                    f"{waiting[0]} was not healthy within {PATIENCE_S:g} s; "
                    "see `docker compose logs node`"
                )
            time.sleep(_POLL_S)


def _nodes(containers: list[Container]) -> dict[str, Container]:
    nodes = [container for container in containers if container.role == "node"]
    named = {f"n{node.number}": node for node in nodes}
    if len(named) < len(nodes):
        raise NexusNotifyError(
            "two nodes have the same number; give the role `node` to one service only, "
            "or wait until compose has replaced its containers"
        )
    return named


def _cuts_of(situation: Situation, containers: list[Container]) -> Cuts:
    if any(one.has_ipv6 or (one.state != "down" and not one.addresses) for one in containers):
        raise NexusNotifyError("links can be cut only on a bridge network that has no IPv6")
    parties = {name: [node.id] for name, node in _nodes(containers).items()}
    for party, role in ROLES.items():
        parties[party] = [container.id for container in containers if container.role == role]
    return {
        (sender, recipient)
        for senders, recipients in situation.links
        for sender in parties[senders]
        for recipient in parties[recipients]
    }


def _act(verb: str, nodes: list[Container]) -> None:
    ids = [node.id for node in nodes]
    if verb != "restart":
        docker(*_COMMANDS[verb], *ids)
        return
    if alive := [node.id for node in nodes if node.state != "down"]:
        docker("kill", *alive)
    docker("start", *ids)
