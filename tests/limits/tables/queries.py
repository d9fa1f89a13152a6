"""The limits in docs/queries.md, docs/deployed-queries.md and docs/predictors.md."""

import asyncio
from contextlib import suppress

from nexusnotify import Tolerance
from nexusnotify.query import Deployments
from tests.limits.limit import Limit
from tests.query.readings import at, sql_for
from tests.support import take


async def _groups(cluster, node, count):
    query = await cluster.receiver(node).query(
        'SELECT v, count(*) FROM "e" GROUP BY v, TUMBLE(time, INTERVAL 1 HOUR)'
    )
    source = cluster.source(node)
    for number in range(count):
        await source.publish("e", {"v": number}, time=at(0))
        if number % 100_000 == 0 or number == count - 1:
            await asyncio.sleep(1)
            with suppress(TimeoutError):
                await query.receive(0.1)


async def _deployments(cluster, _, count):
    async with Deployments(await cluster.node(compute=True)) as deployments:
        for first in range(0, count, 250):
            patterns = (f"lab/{number}" for number in range(first, first + 250))
            queries = (sql_for("tumble").replace("lab/*", one) for one in patterns)
            await asyncio.gather(*map(deployments.deploy, queries))


def _deploying(options_of, nodes=1):
    async def attempt(cluster, _, size):
        node, *_ = [await cluster.node(compute=True) for _ in range(nodes)]
        await asyncio.sleep(5)
        async with Deployments(node) as deployments:
            await deployments.deploy(sql_for("tumble"), **options_of(size))

    return attempt


async def _fields(cluster, node, count):
    tolerance = {f"f{number}": Tolerance(1) for number in range(count)}
    await cluster.receiver(node).subscribe("e", tolerance=tolerance)


async def _series(cluster, node, count):
    subscription = await cluster.receiver(node).subscribe("e", tolerance={"v": Tolerance(1)})
    source = cluster.source(node)
    for number in range(count):
        await source.publish("e", {"v": 1.0}, key=str(number))
        if number % 1000 == 999:
            await take(subscription, 1000)
    assert subscription.estimate("v", key=str(count - 1))


LIMITS = {
    "groups": Limit(_groups, 1_000_000, 10**8, "1,000,000", fills=True),
    "deployed queries": Limit(_deployments, 1000, 10**6, "1,000", fills=True),
    "replicas": Limit(_deploying(lambda n: {"replicas": n}, nodes=5), 5, 10**9, "1 to 5"),
    "fragments": Limit(_deploying(lambda n: {"fragments": n}), 64, 10**9, "1 to 64"),
    "name": Limit(_deploying(lambda n: {"name": "n" * n}), 100, 10**8, "100"),
    "fields with a tolerance": Limit(_fields, 100, 100_000, "100"),
    "series": Limit(_series, 100_000, 300_000, "100,000", fills=True),
}
