"""Applications that are hasty, slow, broken, or wrong about the time."""

import asyncio
import time
from asyncio import sleep

import pytest

from nexusnotify import BufferFull, NotificationReceiver, NotificationSource
from nexusnotify.client import source as source_module
from nexusnotify.limits import KIB
from nexusnotify.settings import DEFAULT_HOLD_S, NodeSettings
from nexusnotify_tools.sim.run import simulate
from tests.scenarios.simulated import caught_up, flowing, simulated

DAY_S = 86400


@simulated
async def test_what_is_published_elsewhere_straight_after_subscribing_arrives(world, faults):
    await world.start_nodes(3)

    async def application():
        async with (
            NotificationReceiver("sim://n2") as receiver,
            NotificationSource("sim://n3") as source,
        ):
            for attempt in range(100):
                async with await receiver.subscribe(f"try/{attempt}") as subscription:
                    await source.publish(f"try/{attempt}", attempt)
                    assert (await subscription.receive(timeout=1)).data == attempt

    await world.new_process("app").call(application())


@pytest.mark.parametrize("how", ["its reader", "its process"])
@simulated
async def test_one_frozen_receiver_of_three_costs_the_others_one_hold_at_most(world, faults, how):
    await world.start_nodes(3)
    frozen, *others = [
        await world.subscribe(at, "lab/*", buffer_bytes=16 * KIB) for at in ("n2", "n2", "n3")
    ]
    writer = world.writer("n1", "lab/door", buffer_bytes=64 * KIB, size_bytes=1000)
    writer.stream(5, 0.05)
    await sleep(1)
    with faults.slow(frozen, 0) if how == "its reader" else faults.freeze("r1"):
        await sleep(DEFAULT_HOLD_S + 1)
        for tap in others:
            assert tap.worst_delay_s < DEFAULT_HOLD_S + 0.5
            tap.worst_delay_s = 0
        for _ in range(15):
            await sleep(1)
            assert all(world.status(n)["memory"]["used_bytes"] < 80 * KIB for n in world.nodes)
    for tap in others:
        await caught_up(world, tap, writer)
        assert tap.worst_delay_s < 0.02
    await world.until(lambda: frozen.gaps, "the frozen receiver to be told")


@simulated
async def test_what_overflows_a_buffer_is_refused_or_a_gap_and_never_called_delivered(
    world, faults
):
    await world.start_nodes(2)

    async def application():
        gaps, accepted = [], 0
        async with (
            NotificationReceiver("sim://n2", buffer_bytes=KIB) as receiver,
            NotificationSource("sim://n1", buffer_bytes=8 * KIB) as source,
        ):
            subscription = await receiver.subscribe("lab/*", on_gap=gaps.append)
            with pytest.raises(BufferFull):
                for accepted in range(1000):
                    await source.publish("lab/door", [accepted, bytes(500)], timeout=1)
            for number in range(accepted, 100):
                await source.publish("lab/door", [number, bytes(500)])
            flushed = await source.flush()
            assert (flushed.delivered, flushed.overrun) == (0, 1)
            received = [await subscription.receive(1)]
            while received[-1].data[0] < 99:
                received.append(await subscription.receive(1))
        missed = [seq for gap in gaps for seq in range(gap.first, gap.last + 1)]
        assert missed
        assert sorted([one.seq for one in received] + missed) == list(range(1, 101))

    await world.new_process("app").call(application())


@pytest.mark.parametrize("when_full", ["wait", "drop_oldest"])
@simulated
async def test_a_source_keeps_to_its_byte_limit_through_a_long_outage(world, faults, when_full):
    await world.start_nodes(2)
    writer, tap = await flowing(world, "n1", "n2", buffer_bytes=16 * KIB, when_full=when_full)
    with faults.partition("s1"):
        for _ in range(60):
            await sleep(1)
            assert writer.source._outbox.log.size_bytes <= 16 * KIB
        offered = len(writer.sent)
    await world.until(lambda: tap.count > 30, "delivery to resume", 5)
    if when_full == "wait":
        assert offered < 100
    else:
        assert offered > 1000
        assert [gap.reason.partition(":")[0] for gap in tap.gaps] == ["lost", "overrun"]


async def call_back(world, callback):
    """Publish five notifications to a callback, and return those that it got."""
    await world.start_nodes(2)
    received = []

    async def note(notification):
        received.append(notification.seq)
        await callback(notification)

    async def application():
        async with NotificationReceiver("sim://n2") as receiver:
            await receiver.subscribe("lab/*", note, on_gap=received.append)
            world.writer("n1", "lab/door").publish(5)
            await world.until(lambda: len(received) >= 5, "five notifications")

    await world.new_process("app").call(application())
    assert received == [1, 2, 3, 4, 5]


def test_a_callback_that_raises_is_logged_and_gets_the_next_notification():
    async def fail_on_the_third(notification):
        if notification.seq == 3:
            raise ValueError("the third is bad")

    outcome = simulate(lambda world, _: call_back(world, fail_on_the_third))
    (error,) = outcome.errors
    assert "logged ERROR" in error
    assert "the third is bad" in error


@pytest.mark.parametrize("blocks_its_loop", [False, True])
@simulated
async def test_a_callback_that_blocks_for_three_leases_loses_nothing(
    world, faults, blocks_its_loop
):
    script_loop, blocked_s = asyncio.get_running_loop(), 3 * NodeSettings.lease

    async def block_on_the_second(notification):
        if notification.seq == 2:
            if blocks_its_loop:
                script_loop.call_later(blocked_s, faults.freeze("app").heal)
            await sleep(blocked_s)

    await call_back(world, block_on_the_second)
    assert world.now > blocked_s


@simulated
async def test_wall_time_that_jumps_a_day_forward_and_back_goes_unnoticed(
    world, faults, monkeypatch
):
    await world.start_nodes(3)
    writer, tap = await flowing(world, "n1", "n2")
    dials, began_s = world.network.dials, time.time()
    for jump_s in (DAY_S, -DAY_S, 0):
        monkeypatch.setattr(time, "time", lambda s=began_s + jump_s: s)
        for module in (time, source_module):
            monkeypatch.setattr(module, "time_ns", lambda s=began_s + jump_s: int(s * 1e9))
        await sleep(NodeSettings.lease + 1)
    assert world.network.dials == dials
    faults.kill("n1")
    await sleep(1)
    await caught_up(world, tap, writer)
    assert tap.worst_delay_s < 1


@pytest.mark.parametrize("mover", ["s1", "r1"])
@simulated
async def test_a_slow_receiver_gets_no_fresh_hold_from_a_change_of_node(world, faults, mover):
    await world.start_nodes(4)
    tap = await world.subscribe("n2", "lab/*", buffer_bytes=KIB)
    faults.slow(tap, 5)
    writer = world.writer("n1", "lab/door", buffer_bytes=4 * KIB)
    writer.stream(10, 0.1)
    for _ in range(8):
        await sleep(2)
        (link,) = world.processes[mover].host.links
        with faults.kill(link.remote):
            await sleep(0.5)
    assert len(writer.sent) > 800
