"""Reading in runs gives the cursors that reading one item at a time does."""

import asyncio
import random

from nexusnotify import Gap
from nexusnotify.client.inner import consumer_of
from nexusnotify.client.runs import next_run
from nexusnotify.log.cursor import from_text
from nexusnotify.tasks import now
from tests.support import virtual


def meaning(item, text: str) -> tuple:
    """Two subscriptions began at different times, and their cursors say so."""
    cursor = from_text(text, 0)
    return item, cursor.places, cursor.positions


@virtual
async def test_each_cursor_is_that_of_a_plain_loop(cluster) -> None:
    rng, nodes = random.Random(1), await cluster.nodes(2)
    sources = [cluster.source(node) for node in nodes * 2]
    receiver = cluster.receiver(nodes[0])
    in_runs, singly = [consumer_of(await receiver.subscribe("a/*")) for _ in range(2)]
    lengths, gaps = set(), 0
    for _ in range(30):
        for source in rng.choices(sources, k=4):
            headers, lifetime = rng.choice([None, {"h": "1"}]), rng.choice([None] * 5 + [0.5])
            for _ in range(rng.randint(1, 20)):
                event = rng.choice(["a/1", "a/2", "b"])
                await source.publish(event, 1, headers=headers, lifetime=lifetime)
            await source.flush()
        await asyncio.sleep(1)
        for _ in range(rng.randint(1, 20)):
            run = await next_run(in_runs, rng.randint(1, 15), now())
            lengths.add(len(run))
            for item, text in run:
                found = singly.poll(1)
                gaps += isinstance(found, Gap)
                expected = found if isinstance(found, Gap) else found[0]
                assert meaning(item, text) == meaning(expected, singly.cursor())
    assert gaps
    assert lengths >= set(range(10))
