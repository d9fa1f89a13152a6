"""Seeded mixtures of bursts, stalls and subscriptions that come and go, held to the promise."""

import asyncio
import random

import pytest

from nexusnotify import Gap, Notification
from tests.support import virtual

EVENTS = ["a/x", "a/y", "b/x", "c"]
MATCHES = {
    "a/x": {"a/x"},
    "a/*": {"a/x", "a/y"},
    "*/x": {"a/x", "b/x"},
    "c": {"c"},
    "**": {*EVENTS},
}


class CheckedSubscription:
    def __init__(self, rng: random.Random) -> None:
        self.pattern = rng.choice(list(MATCHES))
        self.items: list[Notification | Gap] = []
        self.owed_after: dict[str, int] = {}
        self.stalls = rng.random() < 0.5
        self._rng = rng

    async def hear(self, notification: Notification) -> None:
        self.items.append(notification)
        if self.stalls and self._rng.random() < 0.02:
            await asyncio.sleep(self._rng.choice([0.01, 0.3, 1]))

    def check(self, source: str, events: list[str]) -> None:
        wanted = {seq for seq, event in enumerate(events, 1) if event in MATCHES[self.pattern]}
        covered: list[int] = []
        for item in (one for one in self.items if one.source == source):
            if isinstance(item, Gap):
                assert item.last is not None, item
                covered += range(item.first, item.last + 1)
            else:
                assert item.seq in wanted
                assert item.event == events[item.seq - 1]
                covered.append(item.seq)
        assert covered == sorted(set(covered)), "out of order, or twice"
        owed = {seq for seq in wanted if seq > self.owed_after[source]}
        assert sorted(owed - set(covered)) == [], "lost in silence"


@pytest.mark.parametrize("seed", range(12))
@virtual
async def test_everything_is_delivered_once_in_order_or_lies_in_a_gap(cluster, seed) -> None:
    rng = random.Random(seed)
    nodes = await cluster.nodes(3, retention=rng.choice([2, 300]))
    sizes = [1024, 4096, 65536]
    sources = [
        cluster.source(rng.choice(nodes), buffer_bytes=rng.choice(sizes), hold=hold)
        for hold in (0, 0.2, 2)
    ]
    published: dict[str, list[str]] = {source.id: [] for source in sources}
    readers: list[CheckedSubscription] = []

    async def publish(source) -> None:
        for _ in range(15):
            events = rng.sample(EVENTS, rng.randint(1, 3))
            for _ in range(rng.choice([1, 5, 80])):
                event = rng.choice(events)
                await source.publish(event, bytes(rng.choice([0, 50, 400])))
                published[source.id].append(event)
            if rng.random() < 0.2:
                await source.unadvertise(rng.choice(EVENTS))
            await asyncio.sleep(rng.choice([0, 0, 0.01, 0.5]))
        await source.close()

    async def subscribe() -> None:
        await asyncio.sleep(rng.choice([0, 0, 0.01, 0.5, 1]))
        reader = CheckedSubscription(rng)
        receiver = cluster.receiver(rng.choice(nodes), buffer_bytes=rng.choice(sizes))
        subscription = await receiver.subscribe(
            reader.pattern, reader.hear, on_gap=reader.items.append
        )
        reader.owed_after = {source: len(events) for source, events in published.items()}
        if rng.random() < 0.3:
            await asyncio.sleep(rng.choice([0, 0.01, 0.5]))
            await subscription.unsubscribe()
        else:
            readers.append(reader)

    await asyncio.gather(*map(publish, sources), *(subscribe() for _ in range(10)))
    await asyncio.sleep(60)

    assert any(reader.items for reader in readers)
    for reader in readers:
        for source, events in published.items():
            reader.check(source, events)
