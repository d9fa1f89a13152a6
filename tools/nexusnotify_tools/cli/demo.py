"""`nexusnotify demo`"""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import click

from nexusnotify import Gap, NotificationReceiver, NotificationSource, Subscription
from nexusnotify.client.inspection import list_events
from nexusnotify.errors import NexusNotifyError, Timeout
from nexusnotify.spatial import Circle, Zones
from nexusnotify_tools.cli.output import print_table
from nexusnotify_tools.processes import (
    NodeProcess,
    all_of,
    forget_user_settings,
    local_cluster,
    until_joined,
)
from nexusnotify_tools.running import run

_NODES = 6  # one more than the replicas of an advertisement, so that no node holds them all
_STREAM = 30_000
_TIME_LIMIT_S = 60
_FLAGS = ("--copies", "2")
_PATTERN = "building/*/enter"
_VISITS = (  # the source's node, the event, the person
    (1, "building/lobby/enter", "Ada"),
    (2, "building/2.019/enter", "Tom"),
    (1, "building/lobby/leave", "Ada"),
    (2, "building/lab/enter", "Ada"),
)
_FENCES = {"depot": (9.170, 48.78), "market": (9.182, 48.78)}
_FENCE_RADIUS_M = 200
_ROUTES = {"bus-1": (9.170, 0.002), "van-7": (9.192, -0.002)}  # first longitude, and each step
_STEPS = 9


@click.command(
    "demo",
    epilog="""\b
Example:
  nexusnotify demo""",
)
def command() -> None:
    """Start six nodes on loopback, watch events and vehicles across them, and kill them.

    It takes some seconds, uses free ports and a temporary folder, and leaves any other node on this
    machine alone.
    """
    forget_user_settings()
    run(_demo())


def _show(text: str = "") -> None:
    print(text, flush=True)


async def _demo() -> None:
    _show(f"Starting {_NODES} node processes. There is no broker: each is told of node 1 only.\n")
    try:
        async with (
            asyncio.timeout(_TIME_LIMIT_S),
            local_cluster(_NODES, arguments=_FLAGS, on_disk=True) as nodes,
        ):
            print_table(
                ("NODE", "URL", "PROCESS"),
                [(str(n), node.url, str(node.pid)) for n, node in enumerate(nodes, 1)],
            )
            async with (
                NotificationReceiver(nodes[-1].url) as receiver,
                NotificationSource(nodes[0].url, name="ground-floor") as first,
                NotificationSource(nodes[1].url, name="second-floor") as second,
            ):
                await _show_delivery(receiver, (first, second))
                await _show_register(nodes)
                await _show_fences(receiver, second)
                await _show_crash(receiver, first, nodes)
            await _show_restart(nodes)
    except NexusNotifyError:
        raise
    except TimeoutError:
        raise Timeout(f"the demo did not finish in {_TIME_LIMIT_S} s") from None
    _show("\nThe nodes have stopped. To run your own, start with: nexusnotify --help")


async def _show_delivery(
    receiver: NotificationReceiver, sources: Sequence[NotificationSource]
) -> None:
    _show(f"\nA receiver at node {_NODES} subscribes to {_PATTERN}.\n")
    async with await receiver.subscribe(_PATTERN) as subscription:
        for node, event, person in _VISITS:
            await sources[node - 1].publish(event, {"person": person})
            _show(f"node {node} publishes  {event}  {person}")
            if event.endswith("/enter"):
                got = await subscription.receive()
                _show(f"  node {_NODES} receives {got.event}  {got.data['person']}")
            else:
                _show(f"  nobody wants it, so it stays at node {node}")


async def _show_register(nodes: Sequence[NodeProcess]) -> None:
    _show("\nEach advertisement is stored on the 5 nodes nearest the hash of its event id.\n")
    number = {node.url: str(n) for n, node in enumerate(nodes, 1)}
    listing = await list_events(nodes[-1].url)
    print_table(
        ("EVENT", "SOURCE AT NODE", "STORED ON NODES"),
        [
            (
                entry["event"],
                " ".join(number[source["node"]["urls"][0]] for source in entry["sources"]),
                " ".join(sorted(number[replica["urls"][0]] for replica in entry["replicas"])),
            )
            for entry in listing.events
        ],
    )


async def _show_fences(receiver: NotificationReceiver, source: NotificationSource) -> None:
    _show(f"\nTwo made-up vehicles report to node 2. Node {_NODES}'s receiver watches fences.\n")
    features = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": Circle(centre, _FENCE_RADIUS_M),
        }
        for name, centre in _FENCES.items()
    ]
    zones = Zones({"type": "FeatureCollection", "features": features})
    async with await receiver.observe("vehicle/position", zones) as observation:
        began = datetime.now(UTC) - timedelta(minutes=_STEPS)
        for step in range(_STEPS):
            for vehicle, (first, stride) in _ROUTES.items():
                await source.publish(
                    "vehicle/position",
                    key=vehicle,
                    time=began + timedelta(minutes=step),
                    location=(first + step * stride, 48.78),
                )
        await source.flush()
        await observation.finish()
        rows = [
            (f"{one.time:%H:%M}", str(one.key), one.data["kind"], one.data["zone"])
            async for one in observation
        ]
    print_table(("TIME", "VEHICLE", "EVENT", "FENCE"), rows)


async def _show_crash(
    receiver: NotificationReceiver, source: NotificationSource, nodes: Sequence[NodeProcess]
) -> None:
    _show(f"\nThe source at node 1 publishes {_STREAM:,} numbered notifications.\n")
    victims = {_STREAM // 3: (1, "source"), 2 * _STREAM // 3: (_NODES, "receiver")}
    gaps: list[Gap] = []
    received: list[int] = []

    async def publish() -> None:
        for number in range(_STREAM):
            await source.publish("counter", number)
            if number % 100 == 0:
                await asyncio.sleep(0.001)
            if number in victims:
                node, client = victims[number]
                _show(f"kill -9 node {node}, the {client}'s, with {len(received):,} received")
                await nodes[node - 1].kill()

    async def receive(subscription: Subscription) -> float:
        longest_s, last = 0.0, time.perf_counter()
        while not received or received[-1] != _STREAM - 1:
            received.extend(got.data for got in await subscription.receive_many())
            longest_s, last = max(longest_s, time.perf_counter() - last), time.perf_counter()
        return longest_s

    async with await receiver.subscribe("counter", on_gap=gaps.append) as subscription:
        _, longest_s = await asyncio.gather(publish(), receive(subscription))
    if gaps or received != list(range(_STREAM)):
        raise NexusNotifyError("notifications were lost, repeated or out of order")
    _show(f"\nBoth moved to other nodes by themselves. The longest pause was {longest_s:.2f} s.")
    _show(f"Nothing was lost: the receiver got all {_STREAM:,}, in order and once each.")


async def _show_restart(nodes: list[NodeProcess]) -> None:
    _show("\nThe sources have closed. kill -9 every node, and start them again from their disks.")
    await all_of(node.kill() for node in nodes)

    async def start_again(at: int) -> None:
        old, join = nodes[at], [nodes[0].url] if at else []
        nodes[at] = await NodeProcess.start(
            listen=old.url, join=join, arguments=_FLAGS, data_dir=old.data_dir
        )

    await start_again(0)
    await all_of(map(start_again, range(1, _NODES)))
    await until_joined(nodes, _TIME_LIMIT_S)
    _show(f"\nWhere are the vehicles? A new receiver asks node {_NODES} for the latest values.\n")
    async with NotificationReceiver(nodes[-1].url) as receiver:
        rows = [
            (f"{one.time:%H:%M}", str(one.key), f"{x:.3f},{y:.3f}")
            for one in await receiver.latest("vehicle/position")
            for x, y in [one.location["coordinates"]]
        ]
        print_table(("TIME", "VEHICLE", "LAST POSITION"), rows)
        history = receiver.history("counter")
        numbers = [one.data async for one in history]
    if len(rows) != len(_ROUTES) or history.gaps or numbers != list(range(_STREAM)):
        raise NexusNotifyError("the nodes did not remember all that they had confirmed")
    _show(f"\nThe history still has all {_STREAM:,} numbered notifications too.")
