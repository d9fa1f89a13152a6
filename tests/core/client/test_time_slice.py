"""Code that never has to wait still lets its loop turn, by the time that has passed."""

import asyncio
import itertools

import pytest

from tests.support import take_data, until


@pytest.fixture
async def busy(monkeypatch):
    """`work(seconds)` moves the loop's clock on. `longest_s` is the most between two turns."""
    loop = asyncio.get_running_loop()
    real_time = loop.time

    class Busy:
        worked_s = since_turn_s = longest_s = 0.0

        def work(self, seconds):
            if not self.since_turn_s:
                loop.call_soon(setattr, self, "since_turn_s", 0.0)
            self.worked_s += seconds
            self.since_turn_s += seconds
            self.longest_s = max(self.longest_s, self.since_turn_s)

    made = Busy()
    monkeypatch.setattr(loop, "time", lambda: real_time() + made.worked_s)
    return made


async def test_a_loop_that_works_between_publishes_yields_and_batches(busy, cluster, node):
    source, subscription = cluster.source(node), await cluster.receiver(node).subscribe("e")
    await source.publish("e", -1)
    await source.flush()
    batches, link = [], source._publisher.connection.channel
    send_batch = link.send_batch
    link.send_batch = lambda *parts: (batches.append(parts), send_batch(*parts))
    for number in range(2000):
        busy.work(0.0005)
        await source.publish("e", number)
    assert await take_data(subscription, 2001) == list(range(-1, 2000))
    assert busy.longest_s < 0.02
    assert len(batches) < 1000


@pytest.mark.parametrize(("subscriptions", "count"), [(1, 150), (75, 2)])
@pytest.mark.parametrize("how", ["callback", "async for"])
async def test_slow_plain_work_lets_the_loop_turn(busy, cluster, node, how, subscriptions, count):
    receiver, source, done, readers = cluster.receiver(node), cluster.source(node), [], []

    def work(notification):
        busy.work(0.03)
        done.append(notification)

    async def read(subscription):
        async for notification in subscription:
            work(notification)

    for _ in range(subscriptions):
        if how == "callback":
            await receiver.subscribe("e", work)
        else:
            readers.append(asyncio.create_task(read(await receiver.subscribe("e"))))
    channel = receiver._connection.channel
    for number in range(count):
        await source.publish("e", number)
    await until(lambda: len(done) == subscriptions * count)
    assert busy.longest_s < 0.1
    assert channel.open
    await receiver.close()
    await asyncio.gather(*readers)


async def test_a_slow_plain_callback_takes_turns_with_the_others(busy, cluster, node):
    receiver, source, calls = cluster.receiver(node), cluster.source(node), []
    for name in "ab":
        await receiver.subscribe("e", lambda _, name=name: (busy.work(0.01), calls.append(name)))
    for number in range(50):
        await source.publish("e", number)
    await until(lambda: len(calls) == 100)
    assert max(len(list(run)) for _, run in itertools.groupby(calls)) <= 4
