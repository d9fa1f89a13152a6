"""A copy that its node has given up, unnoticed, does not pass for the whole journal."""

from asyncio import sleep

from tests.scenarios.simulated import simulated
from tests.scenarios.test_history_after_restarts import confirmed, damage, history_at

NODES = ["n1", "n2", "n3"]


def holder_of(world, node):
    (holder,) = world.nodes[node]._core.disk.copier.holders
    return next(name for name, one in world.nodes.items() if one._core.me.id == holder.id)


async def ring(world):
    """Each node's holder."""
    await world.start_nodes(3, NODES, copies=2)
    await sleep(3)
    return {one: holder_of(world, one) for one in NODES}


@simulated
async def test_a_stale_copy_is_a_gap_while_the_fuller_one_is_out_of_reach(world, faults):
    stale = (await ring(world))["n1"]
    (full,) = set(NODES) - {"n1", stale}
    await confirmed(world, "n1", 1)
    absence = faults.kill(stale)
    await confirmed(world, "n1", 2)
    faults.kill("n1")
    with faults.kill(full):
        absence.heal()
        await sleep(4 * world.cluster.lease_s)
        assert await history_at(world, stale) == (1, ["lost"])
    await sleep(10)
    assert await history_at(world, stale) == (3, [])


@simulated
async def test_nodes_that_go_one_after_the_other_leave_no_doubt(world, faults):
    await ring(world)
    for node in ("n2", "n3"):
        await confirmed(world, node, 1)
        faults.kill(node)
        await sleep(4 * world.cluster.lease_s)
    assert await history_at(world, "n1") == (2, [])
    faults.kill("n1").heal()
    await sleep(10)
    assert await history_at(world, "n1") == (2, [])


@simulated
async def test_a_node_knows_its_cluster_after_damage_to_that_file(world, faults):
    await world.start_nodes(2, ["n1", "n2"])
    await confirmed(world, "n2", 1)
    await sleep(3)
    with faults.kill("n2"):
        with faults.kill("n1"):
            damage(world, "n1", "/data/cluster")
        await sleep(1)
        assert await history_at(world, "n1") == (0, ["lost"])
