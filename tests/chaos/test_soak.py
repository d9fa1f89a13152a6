"""A long run with churn and a frozen receiver, in which nothing may keep growing."""

import asyncio
import itertools
import os
import time
from statistics import median
from typing import NamedTuple

import psutil
import pytest

from nexusnotify import NotificationReceiver, NotificationSource
from nexusnotify.client.inspection import node_status
from nexusnotify.limits import KIB, MIB
from nexusnotify_tools.chaos.jobs import ReceiverJob, SourceJob, event_of
from nexusnotify_tools.chaos.layout import layout_of
from nexusnotify_tools.chaos.trial import Trial
from nexusnotify_tools.checker import history as h
from nexusnotify_tools.cli.output import print_table
from nexusnotify_tools.processes import NodeProcess

LENGTH_S = 60 * float(os.environ.get("SOAK_MINUTES", 20))
# The source fills this limit in 7 s. The churn's logs, which are tiny, end by retention.
LIMIT_BYTES = 8 * MIB
BATCH_BYTES = 256 * KIB  # a node that is below its limit takes one more, whatever its size
OPTIONS = ["--memory-bytes", str(LIMIT_BYTES), "--retention", "10", "--lease", "5"]
JOBS = [
    SourceJob("s1", "n1", rate=60, size_bytes=20_000),
    ReceiverJob("r1", "n2"),
    ReceiverJob("r2", "n3"),
]
SAMPLE_EVERY_S = 2
SAMPLES_PER_RESTART = 7


class Sample(NamedTuple):
    buffers_mib: float
    resident_mib: float
    tasks: float
    sockets: float


# How far the last quarter's median may lie above the second quarter's. The first is for filling up,
# and the second for the caches of patterns and ids, which are bounded but still filling.
SLACK = Sample(buffers_mib=1, resident_mib=2, tasks=3, sockets=2)


async def sample(node: NodeProcess) -> Sample:
    status, process = await node_status(node.url), psutil.Process(node.pid)
    return Sample(
        status["memory"]["used_bytes"] / MIB,
        process.memory_info().rss / MIB,
        status["tasks"],
        len(process.net_connections("tcp")),
    )


async def churn(urls: list[str], steady: NotificationReceiver) -> None:
    """New clients, ids and subscriptions, between each pair of nodes in turn."""
    for number, (here, there) in enumerate(itertools.cycle(itertools.product(urls, urls))):
        event = f"churn-{number}/visit"
        async with (
            NotificationReceiver(here) as receiver,
            NotificationSource(there) as source,
            await steady.subscribe(f"churn-{number}/*") as by_pattern,
        ):
            by_id = await receiver.subscribe(event)
            await source.publish(event, number)
            for subscription in (by_id, by_pattern):
                assert (await subscription.receive(30)).data == number
        await asyncio.sleep(0.5)


async def watch(trial: Trial) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {name: [] for name in trial.testbed.nodes}
    ends_at = time.monotonic() + LENGTH_S
    for count in itertools.count(1):
        if time.monotonic() > ends_at:
            break
        for name, node in trial.testbed.nodes.items():
            samples[name].append(await sample(node))
        if count % SAMPLES_PER_RESTART == 0:
            await trial.inject("restart n4")
        await asyncio.sleep(SAMPLE_EVERY_S)
    return samples


def cpu_s() -> float:
    us = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [us, *us.children()])


def medians(samples: list[Sample], quarter: int) -> Sample:
    part = samples[(quarter - 1) * len(samples) // 4 : quarter * len(samples) // 4]
    return Sample(*map(median, zip(*part, strict=True)))


def print_figures(samples: dict[str, list[Sample]]) -> None:
    print("\nThe median of each quarter of the run, and the peak:")
    rows = []
    for name, its in samples.items():
        columns = [medians(its, quarter) for quarter in (1, 2, 3, 4)]
        columns.append(Sample(*map(max, zip(*its, strict=True))))
        rows.append([name, *(" ".join(f"{v:.3g}" for v in c) for c in zip(*columns, strict=True))])
    print_table(["node", *Sample._fields], rows)


@pytest.mark.soak
@pytest.mark.timeout(LENGTH_S + 300)
async def test_memory_tasks_and_sockets_level_off() -> None:
    assert LENGTH_S >= 60, "the nodes need a quarter of a minute to fill up"
    async with Trial(layout_of(4, OPTIONS), JOBS) as trial:
        urls = [node.url for node in trial.testbed.nodes.values()]
        await trial.inject("freeze r2")
        async with NotificationReceiver(urls[2], buffer_bytes=MIB) as steady:
            # Unlike the frozen one, this keeps its link, and just never reads.
            await steady.subscribe(event_of("s1"))
            cpu_before_s = cpu_s()
            async with asyncio.TaskGroup() as tasks:
                churning = tasks.create_task(churn(urls, steady))
                samples = await watch(trial)
                churning.cancel()
            cores = (cpu_s() - cpu_before_s) / LENGTH_S
        outcome = await trial.finish()

    print_figures(samples)
    print(f"{LENGTH_S / 60:g} min at {cores:.2f} cores, limit {LIMIT_BYTES // MIB} MiB: {outcome}")
    assert outcome.ok
    assert {gap.subscription for gap in outcome.history.of(h.Missed)} == {"r2"}
    peaks_mib = [max(one.buffers_mib for one in its) for its in samples.values()]
    assert 0.8 * LIMIT_BYTES < max(peaks_mib) * MIB <= LIMIT_BYTES + BATCH_BYTES
    for name, its in samples.items():
        before, after = medians(its, 2), medians(its, 4)
        for what, early, late, slack in zip(Sample._fields, before, after, SLACK, strict=True):
            assert late <= early + slack, f"{what} of {name} grew"
