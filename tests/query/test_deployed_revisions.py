"""However readings come and nodes fail, a deployed query's last rows are the right ones."""

import asyncio
import os
import random
from collections import Counter
from itertools import pairwise

import pytest
import shapely

from tests.query.readings import (
    WINDOWS,
    assert_same_rows,
    batch_rows,
    final,
    publish,
    shuffled,
    some_readings,
    sql_for,
)
from tests.query.test_deployments import deployed, hosts, listed
from tests.support import virtual

SEEDS = range(int(os.environ.get("QUERY_SEEDS", 1)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("strategy", ["whole", "operators", "stateful", "areas"])
@pytest.mark.parametrize("kind", WINDOWS)
@virtual
async def test_shuffled_readings_and_lost_nodes_give_one_result(cluster, kind, strategy, seed):
    rng, readings = random.Random(f"{kind}{strategy}{seed}"), some_readings(seed, 200)
    if has_ties := rng.random() < 0.5:  # a count window may then begin where another ends
        readings = [one._replace(at_s=one.at_s // 4 * 4, v=one.at_s // 4 % 31) for one in readings]
    home, nodes = await cluster.node(), await cluster.nodes(3, compute=True)
    sql, gaps = sql_for(kind, "WHERE v * 2 > -10", "HAVING avg(v) > 15.01"), []
    options = {"replicas": rng.choice((1, 2)), "fragments": rng.choice((1, 2))}
    options |= {"lateness": rng.choice((0, 0, 20)), "partition": strategy}
    widths = (100, 60) if strategy == "areas" else (100,)
    rows = {width: [] for width in widths}
    for width, own in rows.items():
        if strategy == "areas":
            options |= {"partition": "whole", "area": shapely.box(-1, -1, width, 85)}
        await cluster.receiver(home).subscribe(f"query/{width}", own.append, on_gap=gaps.append)
        await deployed(home, sql, name=f"{width}", **options)
    sources = [cluster.source(home) for _ in range(rng.randint(1, 3))]
    left = shuffled(readings, rng.choice((10, 100, 10_000)), seed)
    failures = rng.sample(range(1, 14), 2)
    for turn in range(14):
        await publish(rng.choice(sources), left[turn * 15 :][:15])
        await asyncio.sleep(rng.choice((0, 0.01, 0.3, 2, 6)))
        if turn in failures:
            deployment = (await listed(home))[0]
            victim = rng.choice([deployment.node, *hosts(deployment)[:2]])
            node = next(node for node in nodes if node.id == victim)
            await rng.choice((node._crash, node.close))()
            await publish(sources[0], left[turn * 15 + 15 :][:5])
            del left[turn * 15 + 15 : turn * 15 + 20]
            nodes.append(await cluster.node(compute=True))
            await asyncio.sleep(10)
        elif rng.random() < 0.15:
            await sources.pop().close()
            sources.append(cluster.source(home))
    for source in sources:
        await source.close()
    await asyncio.sleep(6)
    assert gaps == []
    for width, own in rows.items():
        counted = [one for one in readings if one.place[0] <= width and one.v > -5]
        wanted = [row for row in batch_rows(kind, counted) if row["mean"] > 15.01]
        # Count windows that end at one time cannot be told apart.
        firsts = Counter((row.key, row.time) for row in own if not row.headers)
        tied = {name for name, count in firsts.items() if count > 1 and kind == "count"}
        own[:] = [row for row in own if (row.key, row.time) not in tied]
        wanted = [row for row in wanted if (row["key"], row["window_end"]) not in tied]
        assert_same_rows(final(own), wanted)
        own.sort(key=lambda row: (row.key, row.time))
        if kind != "count" or not has_ties:  # else a reading may take the place of its equal
            assert all(one.data != other.data for one, other in pairwise(own))
