"""Deployed queries in the simulator, while their nodes are killed, frozen, stopped and cut off."""

import os
from asyncio import sleep

import pytest

from nexusnotify import NotificationReceiver, NotificationSource
from nexusnotify.query import Deployments
from nexusnotify_tools.checker.history import Fault
from nexusnotify_tools.sim.run import simulate
from nexusnotify_tools.sim.world import urls_of
from tests.query.readings import (
    WINDOWS,
    assert_same_rows,
    at,
    batch_rows,
    final,
    publish,
    some_readings,
    sql_for,
)

# In 15 and 42, a source moves to a node that then aggregates its whole log again.
SEEDS = range(int(os.environ.get("QUERY_SEEDS", 0))) or (0, 15, 42)
COMPUTE = ["n2", "n3", "n4", "n5"]
PLAIN = 'SELECT key, time AS window_start, v FROM "lab/*" WHERE v * 2 > -100'


class Story:
    """n1 only serves the subscriber, so that it sees every row that any leader publishes."""

    def __init__(self, world, faults):
        self.world, self.faults, self.rng = world, faults, world.rng
        self.received, self.gaps, self.readings = [], [], []
        self.kind = self.rng.choice([*WINDOWS, "none"])

    async def begin(self, replicas, **settings):
        world, rng = self.world, self.rng
        await world.start_nodes(1, **settings)
        world._settings["compute"] = True
        world.cluster.nodes = ("n1", *COMPUTE)
        for name in COMPUTE:
            node = world.new_node(name)
            await world.processes[name].call(node.start())
        await sleep(2)
        self.user = world.new_process("user")
        options = {
            "partition": rng.choice(["whole", "operators", "stateful"]),
            "fragments": rng.choice([1, 1, 2]),
            "allocate": rng.choice(["least-load", "round-robin", "bids"]),
        }
        await self.user.call(self._deploy(replicas, options))
        self.is_sending = True
        self.senders = [world.new_process(f"sender{number}") for number in range(2)]
        self.sending = [one.spawn(self._send(n)) for n, one in enumerate(self.senders)]

    async def trouble(self):
        """A fault at a node that has a part in the query, most often the leader's."""
        (deployment,) = await self.user.call(self._list())
        assert deployment.state == "running", deployment
        ids = [deployment.node] * 2 + [self.rng.choice(deployment.tasks)["node"]] * 2
        names = {node.id: name for name, node in self.world.nodes.items()}
        victim, faults = names[self.rng.choice(ids)], self.faults
        kinds = [
            faults.kill,
            lambda one: faults.kill(one, silently=True),
            faults.stop,
            faults.freeze,
        ]
        return self.rng.choice(kinds)(victim)

    async def end(self):
        self.is_sending = False
        await self.world.until(lambda: all(one.done() for one in self.sending), "the sources")
        await sleep(20)
        for process in [self.user, *self.senders]:
            process.kill()
        # A new source may number the revisions afresh.
        last = {(one.key, one.time): one.data for one in self.received}
        self.rows = [row for row in last.values() if not row.get("retracted")]
        if self.kind == "none":
            self.rows = [one.data for one in self.received]
        elif len({one.source for one in self.received}) == 1:
            self.rows = final(self.received)
        if self.kind != "none":
            return batch_rows(self.kind, self.readings)
        return [{"key": one.key, "window_start": at(one.at_s), "v": one.v} for one in self.readings]

    async def _deploy(self, replicas, options):
        receiver = NotificationReceiver(urls_of("n1"))
        await receiver.subscribe("query/q", self.received.append, on_gap=self.gaps.append)
        async with Deployments(urls_of("n1")) as deployments:
            sql = PLAIN if self.kind == "none" else sql_for(self.kind)
            await deployments.deploy(sql, name="q", replicas=replicas, idle=8, **options)

    async def _list(self):
        async with Deployments(urls_of("n1")) as deployments:
            return await deployments.list()

    async def _send(self, number):
        nodes = [self.rng.choice(["n1", *COMPUTE])]
        async with NotificationSource(urls_of(nodes)) as source:
            await source.advertise("lab/air")
            await sleep(1)
            for reading in some_readings("failover", 4000)[number::2]:
                if not self.is_sending:
                    break
                await publish(source, [reading])
                self.readings.append(reading)
                await sleep(0.2)


def over_seeds(script):
    @pytest.mark.parametrize("seed", SEEDS)
    def test(seed):
        outcome = simulate(lambda world, faults: script(Story(world, faults)), seed)
        assert outcome.verdict.ok
        assert list(outcome.errors) == []

    return test


async def suffer(story, times):
    for _ in range(times):
        await sleep(story.rng.uniform(8, 12))
        with await story.trouble():
            await sleep(story.rng.uniform(1, 10))
    await sleep(8)


@over_seeds
async def test_a_replicated_query_loses_and_repeats_nothing(story):
    await story.begin(2, retention=story.rng.choice([10, 300]))
    await suffer(story, 1 if story.world.cluster.retention_s < 300 else 2)
    wanted = await story.end()
    assert story.gaps == []
    assert_same_rows(story.rows, wanted)


@over_seeds
async def test_an_unreplicated_one_recovers_all_that_the_logs_hold(story):
    await story.begin(1)
    await suffer(story, 2)
    wanted = await story.end()
    # A node that dies after a long silence may have had sources that nobody heard of.
    power_cuts = [one for one in story.world.recorder.history.of(Fault) if "power" in one.detail]
    assert power_cuts or story.gaps == []
    for row in story.rows if story.gaps else ():
        row.pop("incomplete", None)  # its values must be right all the same
    assert_same_rows(story.rows, wanted)


@over_seeds
async def test_what_an_unreplicated_one_cannot_recover_is_marked(story):
    story.kind = story.rng.choice(["tumble", "hop", "none"])
    await story.begin(1, retention=story.rng.choice([2, 4, 6]))
    await suffer(story, 2)
    wanted = {(row["key"], row["window_start"]): row for row in await story.end()}
    got = {(row["key"], row["window_start"]): row for row in story.rows}
    assert len(got) == len(story.rows)
    whole = [row for row in story.rows if not row.get("incomplete")]
    assert_same_rows(whole, [wanted[row["key"], row["window_start"]] for row in whole])
    assert story.gaps or len(whole) == len(wanted)
    assert len(whole) > len(wanted) / 3


@over_seeds
async def test_count_windows_that_were_counted_afresh_follow_a_gap(story):
    story.kind = "count"
    await story.begin(1, retention=6)
    await suffer(story, 1)
    wanted = await story.end()
    if not story.gaps:
        assert_same_rows(story.rows, wanted)
    assert len(story.rows) > len(wanted) / 2


@over_seeds
async def test_after_a_partition_one_lead_goes_on_and_what_was_missed_is_told(story):
    story.kind = story.rng.choice(["tumble", "none"])
    await story.begin(2)
    await sleep(8)
    with story.faults.partition(*story.rng.sample(COMPUTE, story.rng.choice([1, 2]))):
        await sleep(story.rng.uniform(2, 25))
    await sleep(25)
    wanted = await story.end()
    last = max(wanted, key=lambda row: row["window_start"])
    assert (last["key"], last["window_start"]) in [
        (r["key"], r["window_start"]) for r in story.rows
    ]
    if not story.gaps:
        assert_same_rows(story.rows, wanted)
