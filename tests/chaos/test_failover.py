"""Real node processes go away under full load. Every client was given just one URL."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

from nexusnotify import NotificationSource
from nexusnotify.client.inspection import list_events, node_status
from nexusnotify.limits import MIB
from nexusnotify_tools.chaos.jobs import ReceiverJob, SourceJob, event_of
from nexusnotify_tools.chaos.layout import layout_of
from nexusnotify_tools.chaos.trial import Trial

BUFFER_BYTES = 4 * MIB
SOURCE = SourceJob("s1", "n1", rate=None, buffer_bytes=BUFFER_BYTES)
EVENT = event_of(SOURCE.name)
IDS = [f"room/{number}/enter" for number in range(100)]
PATIENCE_S = 40

Statuses = dict[str, dict[str, Any]]


async def eventually(check: Callable[[], Awaitable[None]]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return await check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.1)


async def statuses(trial: Trial) -> Statuses:
    nodes = trial.testbed.nodes.items()
    return {name: await node_status(node.url) for name, node in nodes if node.exit_code is None}


def replicas(event: str, nodes: Statuses) -> list[str]:
    """Worked out here, and not by the overlay's own code."""
    key = int(hashlib.sha1(event.encode()).hexdigest(), 16)
    return sorted(nodes, key=lambda name: int(nodes[name]["id"], 16) ^ key)[:5]


def sources_node(nodes: Statuses) -> str:
    (name,) = (
        name
        for name, status in nodes.items()
        if any((one["name"], one["state"]) == ("s1", "live") for one in status["sources"])
    )
    return name


def receivers_node(nodes: Statuses) -> str:
    (name,) = (n for n, its in nodes.items() if any(k["role"] == "receiver" for k in its["links"]))
    return name


def nearest_replica(nodes: Statuses) -> str:
    return replicas(EVENT, nodes)[0]


def another_replica(nodes: Statuses) -> str:
    busy = sources_node(nodes), receivers_node(nodes)
    return next(name for name in replicas(EVENT, nodes)[1:] if name not in busy)


async def until_records_lie_where_their_hashes_say(trial: Trial) -> None:
    async def check() -> None:
        nodes = await statuses(trial)
        expected = {event: set(replicas(event, nodes)) for event in [*IDS, EVENT]}
        stored = {name: status["register"]["events"] for name, status in nodes.items()}
        assert stored == {name: sum(name in five for five in expected.values()) for name in nodes}
        names = {status["id"]: name for name, status in nodes.items()}
        listing = await list_events([status["urls"][0] for status in nodes.values()])
        assert expected == {
            entry["event"]: {names.get(replica["id"]) for replica in entry["replicas"]}
            for entry in listing.events
        }

    await eventually(check)


async def until_the_buffer_has_turned_over(trial: Trial) -> None:
    """After that, whatever a failover had let slip could not be sent again."""
    before = sum((await trial.workload.published()).values())

    async def check() -> None:
        published = sum((await trial.workload.published()).values())
        assert published - before > BUFFER_BYTES / SOURCE.size_bytes

    await eventually(check)
    assert await trial.workload.until_caught_up(PATIENCE_S)


async def check_that_everything_arrived_once(trial: Trial) -> None:
    outcome = await trial.finish()
    print(outcome)
    assert outcome.ok, outcome
    assert (outcome.verdict.gaps, outcome.verdict.delivered) == (0, outcome.verdict.published)


async def test_six_nodes_are_killed_in_each_role_and_nothing_is_lost_or_repeated() -> None:
    async with (
        Trial(layout_of(6, ["--lease", "6"]), [SOURCE, ReceiverJob("r1", "n6")]) as trial,
        NotificationSource(trial.testbed.nodes["n1"].url) as advertiser,
    ):
        await asyncio.gather(*map(advertiser.advertise, IDS))
        await until_records_lie_where_their_hashes_say(trial)
        for role in (nearest_replica, another_replica, receivers_node, sources_node):
            victim = role(await statuses(trial))
            await trial.inject(f"kill {victim}")
            await until_the_buffer_has_turned_over(trial)
            await until_records_lie_where_their_hashes_say(trial)  # on all five that are left
            await trial.inject(f"restart {victim}")
            await until_records_lie_where_their_hashes_say(trial)
        await check_that_everything_arrived_once(trial)


async def test_sigterm_drains_a_node_under_load() -> None:
    async with Trial(layout_of(3), [SOURCE, ReceiverJob("r1", "n3")]) as trial:
        for role in (receivers_node, sources_node):
            await until_the_buffer_has_turned_over(trial)
            victim = role(await statuses(trial))
            await trial.inject(f"stop {victim}")
            assert trial.testbed.nodes[victim].exit_code == 0  # it did not have to be killed
        await until_the_buffer_has_turned_over(trial)
        await check_that_everything_arrived_once(trial)
