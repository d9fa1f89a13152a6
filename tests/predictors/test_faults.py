"""The bound in the simulator, under seeded faults. PREDICTOR_SEEDS=1000 makes it a long sweep."""

import asyncio
import os
import random

import pytest

from nexusnotify import NotificationReceiver, NotificationSource
from nexusnotify.limits import KIB, MIB
from nexusnotify.predict.tolerances import Tolerance
from nexusnotify_tools.sim.run import simulate
from nexusnotify_tools.sim.world import urls_of
from tests.predictors.series import MODELS, Judge, Reading, at, publish, wandering

SEEDS = int(os.environ.get("PREDICTOR_SEEDS", "24"))
ERROR = 0.1


class Listener:
    """A receiver in a process of its own."""

    def __init__(self, world, nodes, readings, *, pause_s=0.0, buffer_bytes=MIB, gaps=False):
        self.process = world.new_process(f"r{len(world.processes)}")
        self.judge = Judge(readings, ERROR, expects_gaps=gaps)
        self._pause_s = pause_s
        self._receiver = self.process.run(
            lambda: NotificationReceiver(
                urls_of(nodes), buffer_bytes=buffer_bytes, connect_timeout=None
            )
        )

    async def subscribe(self, model, **options):
        async def subscribe():
            if model:
                options["tolerance"] = {"level": Tolerance(ERROR, model=model)}
            self.judge.subscription = await self._receiver.subscribe(
                "lab/*", self._take if model else id, on_gap=self.judge.gaps.append, **options
            )

        await self.process.call(subscribe())
        return self

    async def _take(self, notification):
        self.judge(notification)
        await asyncio.sleep(self._pause_s)

    def has(self, count):
        return self.judge.sent[-1:] == [count]


def new_source(world, nodes, **options):
    process = world.new_process("s1")
    made = process.run(lambda: NotificationSource(urls_of(nodes), connect_timeout=None, **options))
    return process, made


async def trickle(source, readings, rng):
    """In bursts of any size, so that batches are cut and joined at every place."""
    done = 0
    while done < len(readings):
        count = rng.choice([1, 1, 3, 10, 40])
        await publish(source, readings[done : done + count])
        done += count
        await asyncio.sleep(rng.choice([0.001, 0.05, 0.4]))
    return await source.flush()


def readings_of(rng, count):
    """The last is always sent, which shows that a subscription has had all."""
    return [*wandering(rng, count - 1), Reading("end", at(count), 0.0)]


def run(script, seed):
    outcome = simulate(script, seed)
    assert outcome.ok, str(outcome)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_bound_holds_and_nothing_is_missed_while_nodes_fail(seed):
    rng = random.Random(seed)
    readings, model = readings_of(rng, 600), MODELS[seed % 3]

    async def script(world, faults):
        await world.start_nodes(4, max_fanout=rng.choice([1, 8]))
        nodes = list(world.nodes)
        order = lambda: rng.sample(nodes, 4)  # noqa: E731
        shared = order()
        first = await Listener(world, shared, readings).subscribe(model)
        slow = Listener(world, order(), readings, pause_s=0.05, buffer_bytes=KIB)
        await slow.subscribe(model)
        # Its rows fill the mirror beside the others, and it gives them a relay.
        await Listener(world, order(), readings).subscribe(None, where="level > 0.5")
        process, source = new_source(world, order())
        publishing = asyncio.ensure_future(process.call(trickle(source, readings, rng)))
        late = None
        while not publishing.done() or not late:
            await asyncio.sleep(rng.uniform(0.1, 1.5))
            node = rng.choice(nodes)
            trouble = rng.choice(
                [
                    lambda: faults.kill(node),  # noqa: B023
                    lambda: faults.kill(node, silently=True),  # noqa: B023
                    lambda: faults.stop(node),  # noqa: B023
                    lambda: faults.freeze(node),  # noqa: B023
                    lambda: faults.partition(node),  # noqa: B023
                    lambda: faults.delay(node, 0.2),  # noqa: B023
                ]
            )
            with trouble():
                await asyncio.sleep(rng.uniform(0.1, 4))
            await asyncio.sleep(0.5)
            late = late or await Listener(world, shared, readings).subscribe(
                model, start="retained"
            )
        await publishing
        for listener in (first, slow, late):
            await world.until(lambda: listener.has(len(readings)), "the last reading")  # noqa: B023
            assert listener.judge.gaps == []
            assert listener.judge.check() > len(readings) / 2

    run(script, seed)


@pytest.mark.parametrize("seed", range(max(3, SEEDS // 6)))
def test_the_bound_holds_between_the_gaps_of_a_reader_that_is_overrun(seed):
    rng = random.Random(seed)
    readings = readings_of(rng, 900)

    async def script(world, faults):
        await world.start_nodes(2)
        slow = Listener(world, f"n{1 + seed % 2}", readings, pause_s=1, buffer_bytes=KIB, gaps=True)
        await slow.subscribe(MODELS[seed % 3])
        process, source = new_source(world, "n1", buffer_bytes=4 * KIB, hold=1)
        await process.call(trickle(source, readings, rng))
        await world.until(lambda: slow.has(len(readings)), "the last reading")
        assert {gap.reason.split(":")[0] for gap in slow.judge.gaps} == {"overrun"}
        assert slow.judge.check() > 0

    run(script, seed)


def test_nodes_below_a_relay_get_their_own_readings():
    rng = random.Random(0)
    readings = readings_of(rng, 400)

    async def script(world, faults):
        await world.start_nodes(4, max_fanout=1)
        await Listener(world, "n2", readings).subscribe(None)
        below = [await Listener(world, n, readings).subscribe("linear") for n in ("n3", "n4")]
        process, source = new_source(world, "n1", buffer_bytes=4 * KIB)
        result = await process.call(trickle(source, readings[:200], rng))
        assert (result.delivered, result.overrun) == (3, 0)
        assert world.status("n1")["sources"][0]["relayed_nodes"] == 2
        faults.kill("n2")
        await process.call(trickle(source, readings[200:], rng))
        for listener in below:
            await world.until(lambda: listener.has(len(readings)), "the last reading")  # noqa: B023
            assert listener.judge.gaps == []
            assert listener.judge.check() > 300

    run(script, 0)


@pytest.mark.parametrize("node", ["n1", "n2"])
def test_a_source_that_dies_is_lost_after_what_was_withheld(node):
    readings = [Reading("k", at(n), 0.0) for n in range(5)]

    async def script(world, faults):
        await world.start_nodes(2)
        listener = await Listener(world, node, readings).subscribe("constant")
        process, source = new_source(world, "n1")
        await process.call(publish(source, readings))
        await asyncio.sleep(1)
        process.kill()
        await world.until(lambda: listener.judge.gaps, "a gap")
        assert [(gap.first, gap.last) for gap in listener.judge.gaps] == [(6, None)]
        assert listener.judge.check() == 4

    run(script, 0)
