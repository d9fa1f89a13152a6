"""Spark's driver is sent tallies for rows. They must name each matching row once, under faults."""

import asyncio
import random
from collections import defaultdict

import pytest

from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.tap import Tap
from nexusnotify.wire.messages import Selector
from nexusnotify_tools.checker.outages import FAILOVER_S
from nexusnotify_tools.sim.world import urls_of
from tests.scenarios.simulated import simulated

NODES = ["n1", "n2", "n3"]
HEARTBEAT_S = 1.5


class Tallies(Inbox):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.numbers, self.gaps = defaultdict(list), []

    def add_tally(self, info, journal, after, last):
        after = max(after, self.place_of(info, journal).seq)
        self.numbers[info.id.hex()] += range(after + 1, last + 1)
        super().add_tally(info, journal, after, last)

    def enqueue(self, item):
        super().enqueue(item)
        self.gaps.append(self.advance())


@pytest.mark.parametrize("seed", range(12))
@simulated
async def test_tallies_cover_every_match_through_failovers(world, faults, seed):
    rng = random.Random(seed)
    world.first_node_has_seeds = True
    await world.start_nodes(len(NODES), heartbeat=HEARTBEAT_S)
    driver, client = world.new_process("driver"), {"node": urls_of(rng.sample(NODES, 3))}
    tap = driver.run(lambda: Tap(client, Tallies))
    await driver.call(tap.open(Selector(("a/*",), tally=True), "now"))
    for _ in range(2):
        # Its buffer turns over during each fault, so only the driver's hold keeps the rows.
        steady = world.writer(rng.sample(NODES, 3), "a/x", "b/x", "a/y", buffer_bytes=4096)
        steady.stream(rng.choice((1, 2, 7)), 0.1)
    for _ in range(3):
        job = world.writer(rng.sample(NODES, 3), "a/job", "b/job")
        job.publish(3)
        job.close()
        await asyncio.sleep(rng.choice((0.002, 0.01, 0.5)))
        with rng.choice((faults.kill, faults.stop, faults.freeze))(rng.choice(NODES)):
            await asyncio.sleep(rng.uniform(0, 2 * HEARTBEAT_S))
        await asyncio.sleep(HEARTBEAT_S + FAILOVER_S)

    def is_covered(writer):
        matching = {seq for seq, (event, _) in enumerate(writer.sent, 1) if event.startswith("a/")}
        return writer.idle and matching <= set(tap.inbox.numbers[writer.id])

    for writer in world.writers.values():
        writer.rest()
    await world.until(lambda: all(map(is_covered, world.writers.values())), "every tally", 30)
    assert [gap for gap in tap.inbox.gaps if gap.source] == []
    for numbers in tap.inbox.numbers.values():
        assert numbers == sorted(set(numbers))
    await driver.call(tap.close())
    driver.exit()
