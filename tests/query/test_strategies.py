"""However a query is cut, copied and placed, it gives the rows of the local one."""

import asyncio
import itertools

import pytest

from nexusnotify.query import Deployments
from tests.query.readings import (
    WINDOWS,
    assert_same_rows,
    final,
    publish,
    shuffled,
    some_readings,
    sql_for,
)
from tests.support import drain, virtual

PARTITIONS = ("whole", "operators", "stateful")
MODIFICATIONS = ({}, {"replicas": 2}, {"fragments": 3}, {"replicas": 2, "fragments": 2})
ALLOCATIONS = ("named", "round-robin", "least-load", "bids")
WHERE, HAVING = "WHERE v > -8 AND v * 2 < 90", "HAVING count(*) > 1"
QUERIES = {
    **{kind: sql_for(kind, WHERE, HAVING) for kind in WINDOWS},
    "none": f'SELECT key, time AS window_start, v * 2 AS twice FROM "lab/*" {WHERE}',
    "ungrouped": sql_for("hop")
    .replace("SELECT key", "SELECT 'all' AS key")
    .replace("BY key,", "BY"),
}


@pytest.mark.parametrize("partition", PARTITIONS)
@pytest.mark.parametrize("kind", QUERIES)
@virtual
async def test_every_combination_gives_the_local_rows(cluster, kind, partition):
    nodes = [*await cluster.nodes(3, compute=True), await cluster.node()]
    receiver, gaps, subscriptions = cluster.receiver(nodes[3]), [], []
    combinations = list(itertools.product(MODIFICATIONS, ALLOCATIONS))
    if kind != "hop":  # the allocation has nothing to do with the window
        combinations = combinations[::5]
    async with Deployments(nodes[3]) as deployments:
        for number, (modification, allocation) in enumerate(combinations):
            subscriptions.append(await receiver.subscribe(f"query/q{number}", on_gap=gaps.append))
            await deployments.deploy(
                QUERIES[kind],
                name=f"q{number}",
                lateness=20,
                max_state=1000 + number,  # or they would be equal, and share one computation
                partition=partition,
                allocate=[nodes[2].id, nodes[0].urls[0]] if allocation == "named" else allocation,
                **modification,
            )
    local = await receiver.query(QUERIES[kind], lateness=20)
    readings = some_readings(kind, 240)
    sources = [cluster.source(node) for node in nodes[1:]]
    for source in sources:
        await source.advertise("lab/air")

    async def send(number):
        own = shuffled(readings[number::3], 20)
        for start in range(0, len(own), 20):
            await publish(sources[number], own[start : start + 20])
            await asyncio.sleep(0.3 * (1 + number))
        await sources[number].close()

    await asyncio.gather(*map(send, range(3)))
    wanted = final(await drain(local, 4))
    for subscription in subscriptions:
        assert_same_rows(final(await drain(subscription, 0.01)), wanted)
    assert gaps == []
