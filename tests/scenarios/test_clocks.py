"""Subscriptions start and move at exactly the right notification, however coarse the clocks are."""

import asyncio
import itertools

import pytest

from nexusnotify import NotificationReceiver, NotificationSource
from nexusnotify.limits import KIB
from nexusnotify_tools.sim.clock import Clock
from nexusnotify_tools.sim.network import url_of
from tests.scenarios.simulated import simulated

ROUNDS = 60
CLOCKS = {
    "uvloop": Clock(0.001),
    "16 ms, early timers": Clock(0.016, -0.016),
    "16 ms, late timers": Clock(0.016, 0.016),
}
each_clock = pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
each_node = pytest.mark.parametrize("node", ["n1", "n2"], ids=["one node", "two nodes"])


async def play(world, clock, node, program):
    """Run a program that has a source at n1 and a receiver at `node`."""
    world.clock_for = lambda _: clock
    world.network.latency_s = 0.0001
    await world.start_nodes(2)

    async def main():
        async with (
            NotificationSource(url_of("n1")) as source,
            NotificationReceiver(url_of(node), buffer_bytes=KIB) as receiver,
        ):
            await program(source, receiver)

    await world.new_process("program").call(main())


async def take(subscription, count):
    return [(await subscription.receive(5)).data for _ in range(count)]


@each_clock
@each_node
@pytest.mark.parametrize("shared", [False, True], ids=["alone", "beside another"])
@pytest.mark.parametrize(
    ("start", "expected"), [("now", ["after"]), ("last", ["before", "after"])], ids=["now", "last"]
)
@simulated
async def test_a_subscription_starts_between_a_flush_and_the_next_publish(
    world, faults, clock, node, shared, start, expected
):
    async def program(source, receiver):
        if shared:
            await receiver.subscribe("door/*", lambda _: None)
        for number in range(ROUNDS):
            event = f"door/{number}"
            await source.publish(event, "replaced")
            await source.publish(event, "before")
            await source.flush()
            pattern = "door/*" if shared and start == "now" else event
            async with await receiver.subscribe(pattern, start=start) as subscription:
                await source.publish(event, "after")
                assert await take(subscription, len(expected)) == expected

    await play(world, clock, node, program)


@each_clock
@each_node
@simulated
async def test_a_source_that_is_found_later_is_read_from_its_first_notification(
    world, faults, clock, node
):
    async def program(source, receiver):
        for number in range(5 * ROUNDS):
            async with (
                NotificationSource(url_of("n1")) as newcomer,
                await receiver.subscribe(f"door/{number}") as subscription,
            ):
                await newcomer.publish(f"door/{number}", number)
                assert await take(subscription, 1) == [number]

    await play(world, clock, node, program)


@each_clock
@each_node
@simulated
async def test_a_subscription_that_lags_moves_at_the_right_notification(world, faults, clock, node):
    async def program(source, receiver):
        async def publish_everywhere(label):
            for x in range(3):
                await source.publish("van", [label, x], location=(x, 0))

        subscription = await receiver.subscribe("van", area=(0, 0))
        places = itertools.islice(itertools.cycle(range(3)), ROUNDS)
        for old, new in itertools.pairwise(places):
            await source.publish("van", bytes(4 * KIB), location=(old, 0))  # it fills the queue
            await asyncio.sleep(0.02)
            await publish_everywhere("before")
            await subscription.move((new, 0))
            await publish_everywhere("after")
            await asyncio.sleep(0.05)
            assert (await take(subscription, 3))[1:] == [["before", old], ["after", new]]

    await play(world, clock, node, program)
