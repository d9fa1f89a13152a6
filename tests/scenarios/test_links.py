"""Links that fall silent, flap, or work one way only."""

from asyncio import sleep

import pytest

from nexusnotify.settings import NodeSettings
from tests.scenarios.simulated import caught_up, flowing, simulated

EVERY_HOP = pytest.mark.parametrize("victim", ["s1", "n1", "n2", "r1"])


@EVERY_HOP
@pytest.mark.parametrize("silence_s", [1, 8])
@simulated
async def test_a_link_that_goes_silent_and_comes_back_loses_nothing(
    world, faults, victim, silence_s
):
    await world.start_nodes(2)
    writer, tap = await flowing(world, "n1", "n2")
    with faults.partition(victim):
        await sleep(silence_s)
    await caught_up(world, tap, writer)


@EVERY_HOP
@simulated
async def test_black_holed_links_are_replaced_within_the_heartbeat_bound(world, faults, victim):
    await world.start_nodes(3)
    writer, tap = await flowing(world, "n1", "n2")
    faults.black_hole(victim)
    await sleep(10)
    await caught_up(world, tap, writer)
    assert 1 < tap.worst_delay_s <= NodeSettings.heartbeat + 1


@simulated
async def test_a_frame_that_turns_up_again_six_hours_later_is_not_delivered(world, faults):
    await world.start_nodes(1)
    tap = await world.subscribe("n1", "lab/*")
    (link,) = world.processes["r1"].host.links
    frames, send = [], link.peer.send
    link.peer.send = lambda *parts: (frames.append(parts), send(*parts))
    writer = world.writer("n1", "lab/door")
    writer.publish()
    await caught_up(world, tap, writer)
    (old_frame,) = [parts for parts in frames if parts[0][0] == 1 and len(parts) > 1]
    await sleep(6 * 3600)
    assert link.open
    send(*old_frame)
    writer.publish()
    await caught_up(world, tap, writer)


@simulated
async def test_halves_merge_after_a_partition_that_outlasts_every_lease(world, faults):
    await world.start_nodes(8)
    writer, tap = await flowing(world, "n1", "n8", every_s=0.5)
    far = await world.subscribe("n7", "new/*")
    near = await world.subscribe("n2", "new/*")
    with faults.partition("n5", "n6", "n7", "n8", "r1", "r2"):
        await sleep(2 * NodeSettings.lease)
        newcomer = world.writer("n3", "new/door")
        faults.partition("s2", "n1", "n2", "n3", "n4", "s1", "r3")
        newcomer.publish(5)
        await caught_up(world, near, newcomer)
        await sleep(2 * NodeSettings.lease)
        assert [gap.last for gap in tap.gaps] == [None]
        assert far.count == 0
    faults.heal_all()
    await caught_up(world, far, newcomer)
    writer.rest()
    await world.until(lambda: tap.count == len(writer.sent), "the lost source to resume", 30)
    await world.until(
        lambda: all(len(world.status(name)["peers"]) == 7 for name in world.nodes), "the merge", 30
    )


async def traffic_in(world, seconds):
    dials, frames = world.network.dials, world.network.frames
    await sleep(seconds)
    return world.network.dials - dials, world.network.frames - frames


@pytest.mark.parametrize("deaf", [["n2"], ["n2", "n3", "n4", "n5"]], ids=["to one", "to all"])
@simulated
async def test_a_link_that_works_one_way_causes_no_storm(world, faults, deaf):
    await world.start_nodes(5)
    await flowing(world, "n1", "n2", every_s=1)
    _, usual_frames = await traffic_in(world, 60)
    with faults.one_way(["n1"], deaf):
        dials, frames = await traffic_in(world, 60)
    assert 0 < dials <= 60 * 2 * len(deaf)  # one a second from each end
    assert frames <= 1.5 * usual_frames


@pytest.mark.parametrize("period_s", [0.5, 4])
@simulated
async def test_a_flapping_link_causes_no_storm(world, faults, period_s):
    await world.start_nodes(5)
    writer, tap = await flowing(world, "n1", "n2", every_s=1)
    _, usual_frames = await traffic_in(world, 60)
    dials, frames = world.network.dials, world.network.frames
    for _ in range(int(30 / period_s)):
        with faults.partition("n1"):
            await sleep(period_s)
        await sleep(period_s)
    assert world.network.dials - dials <= 60 * 4  # one a second for each of its peers
    assert world.network.frames - frames <= 2 * usual_frames
    await caught_up(world, tap, writer)
