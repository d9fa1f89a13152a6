"""Links between nodes: one for each pair, and only while it is needed."""

from asyncio import gather, sleep

from nexusnotify_tools.sim.network import url_of
from tests.scenarios.simulated import caught_up, flowing, simulated

IDLE_S = 22


def links_of(world, name):
    return [link.remote for link in world.network.hosts[name].links if link.remote in world.nodes]


async def start_together(world, count):
    world.cluster.nodes = tuple(f"n{number + 1}" for number in range(count))
    nodes = {name: world.new_node(name) for name in world.cluster.nodes}
    await gather(*(world.processes[name].call(node.start()) for name, node in nodes.items()))


@simulated
async def test_spare_links_close_and_nobody_is_taken_for_lost(world, faults):
    await world.start_nodes(0)
    await start_together(world, 8)
    writer, tap = await flowing(world, "n2", "n3")
    assert sum(len(links_of(world, name)) for name in world.nodes) > 8 * 7
    dials = world.network.dials
    await sleep(2 * IDLE_S)
    assert [len(links_of(world, name)) for name in world.nodes] == [7] * 8
    assert world.network.dials == dials
    await caught_up(world, tap, writer)


@simulated
async def test_a_link_that_only_a_lookup_needed_closes_within_seconds(world, faults):
    await world.start_nodes(45)
    await sleep(4)
    before = set(links_of(world, "n45"))
    register = world.nodes["n45"]._core.register
    await world.processes["n45"].call(register.replicas([f"e{number}" for number in range(20)]))
    opened = set(links_of(world, "n45")) - before
    assert len(opened) > 5
    await sleep(3.1)
    assert len(opened.intersection(links_of(world, "n45"))) <= 1  # it checks on one far node
    assert register.lost() == []


@simulated
async def test_a_node_that_is_slow_to_accept_for_a_while_is_not_called_unreachable(world, faults):
    await world.start_nodes(1)
    world.cluster.nodes += ("n2",)
    node = world.new_node("n2")
    host, held = world.network.hosts["n2"], []
    await world.processes["n2"].call(node.start())
    await world.until(lambda: node._core.peers.reachable, "the first check")
    accept, host.listening[url_of("n2")] = host.listening[url_of("n2")], held.append
    world.processes["n2"].run(lambda: node._core.peers.move_to(tuple(node.urls)))
    await sleep(11)
    assert held
    assert node._core.peers.reachable is None
    host.listening[url_of("n2")] = accept
    for link in held:
        link.abort()
    await world.until(lambda: node._core.peers.reachable, "a later check", within_s=15)
