"""The simulator itself: its clocks and links, and what else fails a run."""

import asyncio
import logging
from asyncio import sleep

import pytest

from nexusnotify.tasks import now
from nexusnotify_tools.sim.run import simulate
from tests.scenarios.simulated import simulated


class Heard(list):
    frame_received = link_closed = list.append

    def link_drained(self):
        self.append("drained")


async def linked(world):
    """The link from a to b, and what each of them hears."""
    a, b, at_a, at_b = world.new_process("a"), world.new_process("b"), Heard(), Heard()
    await b.host.listen("sim://b", lambda link: link.start(at_b), exposed=False)
    link = await a.call(a.host.dial("sim://b"))
    link.start(at_a)
    return link, at_a, at_b


@simulated
async def test_a_cut_stalls_and_congests_a_link_which_then_delivers_in_order(world, faults):
    link, at_a, at_b = await linked(world)
    frames = [bytes([number]) * 10_000 for number in range(50)]
    with faults.one_way(["a"], ["b"]):
        for frame in frames:
            link.send(frame)
        await sleep(10)
        assert link.congested
        assert at_b == []
    await sleep(1)
    assert (at_a, at_b, link.congested) == (["drained"], frames, False)


@simulated
async def test_a_throttled_link_counts_a_long_frame_as_it_arrives(world, faults):
    link, _, at_b = await linked(world)
    with faults.throttle("a", 1000):
        link.send(bytes(100_000))
        await sleep(5)
        assert (at_b, link.peer.received_bytes) == ([], pytest.approx(5000, rel=0.05))
    await sleep(0.2)
    assert len(at_b) == 1


@simulated
async def test_processes_disagree_about_the_time(world, faults):
    a, b = world.new_process("a"), world.new_process("b")
    assert abs(a.run(now) - b.run(now)) > 60


async def fail():
    raise ValueError("planted")


async def complain():
    logging.getLogger("nexusnotify").warning("planted")


async def drop_a_failed_task():
    asyncio.ensure_future(fail())  # noqa: RUF006


async def raise_in_a_callback():
    asyncio.get_running_loop().call_soon(int, "planted")


@pytest.mark.parametrize(
    ("work", "text"),
    [
        (fail, "a call raised"),
        (complain, "logged WARNING: planted"),
        (drop_a_failed_task, "never retrieved"),
        (raise_in_a_callback, "a callback raised"),
        (lambda: sleep(100), "closing left the task"),
    ],
)
def test_trouble_in_the_background_fails_a_run(work, text):
    async def script(world, faults):
        process = world.new_process("a")
        process.spawn(work())
        process.exit()

    outcome = simulate(script)
    assert not outcome.ok
    assert text in str(outcome)
