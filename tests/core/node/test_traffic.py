"""What crosses the links between nodes."""

import pytest

from nexusnotify.transport import Link
from nexusnotify.transport.memory import MemoryLink
from tests.support import MEMORY, Cluster, link_bytes, nearest, take, take_data, until

PAYLOAD = bytes(10_000)
COUNT = 100
ONE_COPY = COUNT * len(PAYLOAD)


async def publish(source, *events: str) -> None:
    for _ in range(COUNT):
        for event in events:
            await source.publish(event, PAYLOAD)
    await source.flush()


async def test_one_copy_crosses_a_link_however_many_receivers_are_behind_it(cluster) -> None:
    here, there = await cluster.nodes(2)
    patterns = ["a/b", "a/b", "a/*", "*/b", "**", ["a/b", "c"]]
    subscriptions = [await cluster.receiver(there).subscribe(pattern) for pattern in patterns]
    await publish(cluster.source(here), "a/b")
    for subscription in subscriptions:
        await take(subscription, COUNT)
    assert ONE_COPY < link_bytes(here, "sent", there) < 1.1 * ONE_COPY


async def test_an_event_that_nobody_wants_stays_at_its_node(cluster) -> None:
    here, there = await cluster.nodes(2)
    await cluster.receiver(there).subscribe(["a/other", "b/*"])
    await publish(cluster.source(here), "a/b")
    assert link_bytes(here, "sent") < 0.05 * ONE_COPY


async def test_of_a_mixed_batch_only_the_wanted_part_crosses(cluster) -> None:
    here, there = await cluster.nodes(2)
    subscription = await cluster.receiver(there).subscribe("a/b")
    await publish(cluster.source(here), "a/a", "a/b", "a/c")
    await take(subscription, COUNT)
    assert ONE_COPY < link_bytes(here, "sent") < 1.1 * ONE_COPY


@pytest.mark.parametrize("keeps_another", [False, True])
async def test_an_event_stays_home_again_after_its_last_unsubscribe(cluster, keeps_another) -> None:
    here, there = await cluster.nodes(2)
    receiver, source = cluster.receiver(there), cluster.source(here)
    if keeps_another:
        await source.advertise("other")
        await receiver.subscribe("other")
    async with await receiver.subscribe("e") as subscription:
        await source.publish("e")
        await take(subscription, 1)

    async def unwanted() -> bool:
        return not await source.has_receivers("e")

    await until(unwanted)
    await publish(source, "e")
    assert link_bytes(here, "sent") < 0.05 * ONE_COPY


async def test_a_node_with_no_part_in_an_event_sees_nothing_of_it(monkeypatch) -> None:
    frames: list[tuple[Link, bytes]] = []
    send = MemoryLink.send

    def tapped(link: MemoryLink, *parts: bytes) -> None:
        frames.append((link, b"".join(parts)))
        send(link, *parts)

    monkeypatch.setattr(MemoryLink, "send", tapped)
    async with Cluster(MEMORY) as cluster:
        nodes = await cluster.nodes(12)
        event, replicas = "vault/the-event-id", nearest("vault/the-event-id", nodes)
        here, there, *bystanders = [node for node in nodes if node.id not in replicas]
        await cluster.receiver(bystanders[0]).subscribe("vault/another")
        subscription = await cluster.receiver(there).subscribe(event)
        async with cluster.source(here) as source:
            await source.publish(event, "the data")
        assert await take_data(subscription, 1) == ["the data"]
        monkeypatch.undo()  # as the replicas close, other nodes rightly take their place

    def who_saw(text: str) -> set[str]:
        # Each side's first frame, the hello or the welcome, holds its node's id.
        links = {link for link, frame in frames if text.encode() in frame}
        hellos = [next(f for at, f in frames if at is link.peer) for link in links]
        return {node.id for node in nodes for one in hellos if bytes.fromhex(node.id) in one}

    assert who_saw("the data") == {here.id, there.id}
    assert replicas <= who_saw(event) <= replicas | {here.id, there.id}
