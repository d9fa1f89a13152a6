"""What a lookup and idling cost as a cluster grows: real nodes, in the simulator."""

import asyncio
import math
import statistics
from collections import Counter
from collections.abc import Mapping
from unittest.mock import patch

from nexusnotify_overlay.ids import REPLICAS, key_of
from nexusnotify_overlay.register import AdvertisementRegister
from nexusnotify_tools.sim.faults import Faults
from nexusnotify_tools.sim.link import SimLink
from nexusnotify_tools.sim.run import simulate
from nexusnotify_tools.sim.world import World

Figure = tuple[str, float, str]

EXACT = "exact lookups"
LOGARITHMIC = (
    "messages per lookup",
    "median node's idle messages",
    "median node's idle bytes",
    "median node's links",
)

_LOOKUPS = 200
# All simulated processes share one virtual processor, which a single rush would swamp.
_STAGGER_S = 0.004
# Long enough for the links that only joining needed to close.
_SETTLE_S = 22.0
# One whole period of the cluster's clock readings, which a shorter time would miscount.
_IDLE_S = 15.0
_TOLERANCE = 1.25


def measure(nodes: int) -> list[Figure]:
    """Each figure's name, value and unit, with one event advertised at every node. It blocks."""
    figures: list[Figure] = []

    async def script(world: World, _: Faults) -> None:
        await world.start_nodes(nodes)
        for name in world.nodes:
            world.writer(name, f"{name}/event").publish()
            await asyncio.sleep(_STAGGER_S)
        await asyncio.sleep(_SETTLE_S)
        advertised = sum(_register(world, name).stats()["owned"] > 0 for name in world.nodes)
        if advertised < nodes:
            raise RuntimeError(f"only {advertised} of {nodes} nodes advertise their event")
        idle = await _idle_figures(world)  # first, because lookups open links
        figures.extend(await _lookup_figures(world) + idle)
        for process in world.processes.values():
            process.kill()  # all at once, or the survivors would mend the overlay after each

    outcome = simulate(script)
    if not outcome.ok:
        raise RuntimeError("\n".join([str(outcome.verdict), *outcome.errors[:3]]))
    return figures


def grows_as_log(values: Mapping[int, float]) -> bool:
    """Whether a figure, given by number of nodes, grows no faster than a + b log N.

    The line goes through the two smallest of three or more sizes, and never falls. No larger size
    may be more than a quarter above it.
    """
    if len(values) < 3:
        raise ValueError(f"{len(values)} sizes were given; judging growth takes at least 3")
    first, second, *larger = sorted(values)
    slope = max(0.0, values[second] - values[first]) / math.log(second / first)
    return all(
        values[size] <= _TOLERANCE * (values[second] + slope * math.log(size / second))
        for size in larger
    )


async def _idle_figures(world: World) -> list[Figure]:
    """What each node sends to other nodes, heartbeats included, and its links with them."""
    messages: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    send = SimLink.send

    def counting(link: SimLink, *parts: bytes) -> None:
        if link.open and link.remote in world.nodes:
            messages[link.host.name] += 1
            sizes[link.host.name] += sum(map(len, parts))
        send(link, *parts)

    with patch.object(SimLink, "send", counting):
        await asyncio.sleep(_IDLE_S)
    hosts = [world.network.hosts[name] for name in world.nodes]
    by_node: list[tuple[str, list[float], str]] = [
        ("idle messages", [messages[host.name] / _IDLE_S for host in hosts], "messages/s"),
        ("idle bytes", [sizes[host.name] / _IDLE_S for host in hosts], "B/s"),
        ("links", [sum(one.remote in world.nodes for one in h.links) for h in hosts], "links"),
    ]
    return [
        (f"{which} node's {what}", float(choose(values)), unit)
        for which, choose in (("median", statistics.median), ("busiest", max))
        for what, values, unit in by_node
    ]


async def _lookup_figures(world: World) -> list[Figure]:
    """Random nodes find the replicas of random nodes' events, with no help from earlier lookups."""
    names = list(world.nodes)
    ids = [int(node.id, 16) for node in world.nodes.values()]
    exact = requests = 0
    for _ in range(_LOOKUPS):
        asker, event = world.rng.choice(names), f"{world.rng.choice(names)}/event"
        register = _register(world, asker)
        before = register.stats()["requests"]
        [found] = await world.processes[asker].call(register.replicas([event]))
        requests += register.stats()["requests"] - before
        nearest = sorted(ids, key=key_of(event).__xor__)[:REPLICAS]
        exact += [int.from_bytes(node.id) for node in found] == nearest
    return [
        (EXACT, 100 * exact / _LOOKUPS, "%"),
        ("messages per lookup", 2 * requests / _LOOKUPS, "messages"),  # each has an answer
    ]


def _register(world: World, name: str) -> AdvertisementRegister:
    core = world.nodes[name]._core
    assert core is not None
    return core.register
