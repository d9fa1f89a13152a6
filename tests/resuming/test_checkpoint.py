"""A checkpoint covers what the application has dealt with, and never more."""

import asyncio
import json
import random
import subprocess
import sys

import pytest

from nexusnotify import CheckpointError, InvalidCursor, sync
from tests.support import PATIENCE_S, numbers_in, take_data, until, virtual
from tests.surface.stored import SAMPLES

SAMPLE = SAMPLES / "subscription-1.checkpoint"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "position"


async def publish(source, numbers) -> None:
    for number in numbers:
        await source.publish("e", number)
    await source.flush()


async def test_a_clean_end_repeats_nothing_and_overrides_start(cluster, ends, path) -> None:
    source, receiver = cluster.source(ends[0]), cluster.receiver(ends[1])
    async with await receiver.subscribe("e", checkpoint=path) as subscription:
        await publish(source, range(10))
        assert await take_data(subscription, 4) == [0, 1, 2, 3]
    await publish(source, range(10, 20))
    subscription = await receiver.subscribe("e", checkpoint=str(path), start="retained")
    assert await take_data(subscription, 16) == list(range(4, 20))


async def test_a_flush_does_not_wait_for_the_checkpoint(cluster, node, path) -> None:
    await cluster.receiver(node).subscribe("e", checkpoint=path)
    source = cluster.source(node)
    await source.publish("e")
    assert (await source.flush()).delivered == 1


async def test_the_item_in_hand_comes_again_after_an_exception(cluster, node, path) -> None:
    receiver = cluster.receiver(node)
    with pytest.raises(ZeroDivisionError):
        async with await receiver.subscribe("e", checkpoint=path) as subscription:
            await publish(cluster.source(node), [2, 1, 0, 3])
            async for notification in subscription:
                _ = 1 / notification.data
    assert await take_data(await receiver.subscribe("e", checkpoint=path), 2) == [0, 3]


async def test_closing_does_not_cover_what_another_task_is_still_at(cluster, node, path) -> None:
    receiver, at_work = cluster.receiver(node), asyncio.Event()
    subscription = await receiver.subscribe("e", checkpoint=path)
    await publish(cluster.source(node), range(3))

    async def work() -> None:
        await subscription.receive()
        await subscription.receive()
        at_work.set()
        await asyncio.Event().wait()

    worker = asyncio.create_task(work())
    await at_work.wait()
    await receiver.close()
    worker.cancel()
    assert await take_data(await cluster.receiver(node).subscribe("e", checkpoint=path), 2) == [
        1,
        2,
    ]


async def test_a_callback_that_raises_stops_the_subscription_before_its_item(
    cluster, node, path, error_log
) -> None:
    receiver, seen = cluster.receiver(node), []

    def handle(notification) -> None:
        seen.append(notification.data)
        assert notification.data != 2

    await receiver.subscribe("e", handle, checkpoint=path)
    await publish(cluster.source(node), range(5))
    await until(lambda: error_log.claim("stopped before it"))
    assert seen == [0, 1, 2]
    assert await take_data(await receiver.subscribe("e", checkpoint=path), 3) == [2, 3, 4]


async def test_a_callback_that_is_running_at_the_end_is_covered(cluster, node, path) -> None:
    receiver, running, may_end = cluster.receiver(node), asyncio.Event(), asyncio.Event()

    async def handle(_) -> None:
        running.set()
        await may_end.wait()

    subscription = await receiver.subscribe("e", handle, checkpoint=path)
    await publish(cluster.source(node), range(3))
    await running.wait()
    asyncio.get_running_loop().call_soon(may_end.set)
    await subscription.unsubscribe()
    assert await take_data(await receiver.subscribe("e", checkpoint=path), 2) == [1, 2]


async def test_a_file_of_the_first_version_still_opens(cluster, node, path) -> None:
    cursor = json.loads(SAMPLE.read_text())["cursor"]
    path.write_text(SAMPLE.read_text())
    subscription = await cluster.receiver(node).subscribe("e", checkpoint=path)
    assert numbers_in(subscription.cursor) == numbers_in(cursor) != {}


async def test_a_second_user_is_refused_until_the_first_has_ended(cluster, node, path) -> None:
    alias = path.with_name("alias")
    alias.symlink_to(path)
    async with await cluster.receiver(node).subscribe("e", checkpoint=path):
        for name in (path, alias):
            with pytest.raises(CheckpointError, match="in use"):
                await cluster.receiver(node).subscribe("e", checkpoint=name)
    await cluster.receiver(node).subscribe("e", checkpoint=path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: "\0" * len(text),
        lambda text: "[" * 100_000,
        lambda text: "{}",
        lambda text: text.replace("c2.", "c2.A"),
        lambda text: json.dumps({**json.loads(text), "cursor": "now"}),
        lambda text: json.dumps({**json.loads(text), "version": 2}),
    ],
)
async def test_a_damaged_file_is_an_error_and_is_left_alone(cluster, node, path, damage) -> None:
    receiver = cluster.receiver(node)
    await (await receiver.subscribe("e", checkpoint=path)).unsubscribe()
    path.write_text(damaged := damage(path.read_text()))
    for _ in range(2):  # the lock is given back too
        with pytest.raises(InvalidCursor, match=r"position is (damaged|of version 2)"):
            await receiver.subscribe("e", checkpoint=path)
    assert path.read_text() == damaged


async def test_a_file_that_cannot_be_written_ends_the_subscription(
    cluster, node, path, error_log
) -> None:
    subscription = await cluster.receiver(node).subscribe("e", checkpoint=path)
    path.with_name("position.new").mkdir()
    await publish(cluster.source(node), range(2))
    with pytest.raises(CheckpointError, match="cannot write"):
        async for _ in subscription:
            pass
    assert error_log.claim("cannot write")


def test_blocking_subscriptions_keep_the_same_rules(path, error_log) -> None:
    with (
        sync.NotificationNode() as node,
        sync.NotificationSource(node) as source,
        sync.NotificationReceiver(node) as receiver,
    ):
        with receiver.subscribe("e", checkpoint=path) as subscription:
            for number in (5, 4, 0, 2, 0, 1):
                source.publish("e", number)
            assert subscription.receive(PATIENCE_S).data == 5
        with pytest.raises(ZeroDivisionError), receiver.subscribe("e", checkpoint=path) as failing:
            for notification in failing:
                _ = 1 / notification.data
        with receiver.subscribe("e", checkpoint=path) as subscription:
            assert subscription.receive(PATIENCE_S).seq == 3
        stopping = receiver.subscribe("e", lambda one: 1 / one.data, checkpoint=path)
        stopping._caller.join(PATIENCE_S)
        assert error_log.claim("stopped before it")
        with receiver.subscribe("e", start=stopping.cursor) as subscription:
            assert subscription.receive(PATIENCE_S).seq == 6
        with receiver.subscribe("e", checkpoint=path) as subscription:
            assert subscription.receive(PATIENCE_S).seq == 5


SUBSCRIBER = """
import asyncio, os, sys
from nexusnotify import NotificationReceiver

async def main(url, path):
    async with NotificationReceiver(url, buffer_bytes=64 * 1024) as receiver:
        on_gap = lambda gap: os.write(1, b"gap\\n")
        subscription = await receiver.subscribe("e", checkpoint=path, on_gap=on_gap)
        os.write(1, b"subscribed\\n")
        async for notification in subscription:
            os.write(1, b"%d\\n" % notification.seq)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_a_subscriber_that_is_killed_20_times_skips_nothing(cluster, path) -> None:
    """The source runs flat out through a buffer that it would turn over many times in a restart."""
    nodes, rng = await cluster.nodes(3), random.Random(1)
    source = cluster.source(nodes[0], buffer_bytes=256 * 1024, hold=60)
    await source.advertise("e")

    async def publish_for_ever() -> None:
        while True:
            await source.publish("e", bytes(100))

    publishing, reached = None, 0
    for life in range(21):
        command = sys.executable, "-c", SUBSCRIBER, nodes[life % 3].urls[0], str(path)
        process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
        try:
            assert await process.stdout.readline() == b"subscribed\n"
            publishing = publishing or asyncio.create_task(publish_for_ever())
            lines = [await process.stdout.readline()]
            goal = reached + rng.randint(1, 1000)
            while int(lines[-1]) < goal:
                lines.append(await process.stdout.readline())
        finally:
            process.kill()
            rest, _ = await process.communicate()
        seqs = [int(line) for line in lines + rest.split()]
        assert seqs[0] <= reached + 1
        assert seqs == list(range(seqs[0], seqs[-1] + 1))
        reached = seqs[-1]
    publishing.cancel()
    assert reached > 10_000


async def test_an_item_taken_for_another_task_is_not_covered(cluster, node, path) -> None:
    async with await cluster.receiver(node).subscribe("e", checkpoint=path) as subscription:
        await publish(cluster.source(node), range(2))
        await asyncio.create_task(subscription.receive())  # as `wait_for` may
    assert await take_data(await cluster.receiver(node).subscribe("e", checkpoint=path), 1) == [0]


@virtual
async def test_a_subscriber_that_keeps_dying_at_one_place_cannot_stop_a_source(
    cluster, path
) -> None:
    node = await cluster.node()
    source, publishing = cluster.source(node, buffer_bytes=4096), None
    for _ in range(6):
        receiver = cluster.receiver(node)
        subscription = await receiver.subscribe("e", checkpoint=path, on_gap=lambda _: None)
        publishing = publishing or asyncio.create_task(publish(source, [bytes(100)] * 500))
        await subscription.receive(5)
        await asyncio.sleep(1)
        receiver._connection.channel.abort("killed")
        subscription._consumer.keeper.close(save=False)
        await receiver.close()
        await asyncio.sleep(2)
    assert publishing.done()
