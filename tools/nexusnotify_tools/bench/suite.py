"""Runs the cases, with the systems taking turns."""

import os
import platform
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib.util import find_spec

from nexusnotify.client.inspection import node_status
from nexusnotify.errors import NexusNotifyError
from nexusnotify_tools.bench.cases import Case, Entry
from nexusnotify_tools.bench.idle import idle_nodes
from nexusnotify_tools.bench.plan import Choice, local_cases, own_cluster_cases
from nexusnotify_tools.bench.results import CaseReport, Report, Result
from nexusnotify_tools.bench.systems import OURS
from nexusnotify_tools.bench.systems.base import Servers
from nexusnotify_tools.bench.targets import judge
from nexusnotify_tools.bench.trial import Delivery, run_trial

Say = Callable[[str], None]


async def run_suite(choice: Choice, runs: int, say: Say) -> Report:
    """Measure local clusters of every chosen system that is installed."""
    cases = local_cases(choice)
    systems = dict.fromkeys(entry.system for case in cases for entry in case.entries)
    skipped = {system.family: why for system in systems if (why := system.missing())}
    for family, remedies in skipped.items():
        say(f"Skipping {family}: {'; '.join(remedies)}")
    cases = [
        replace(case, entries=entries)
        for case in cases
        if (entries := tuple(e for e in case.entries if e.system.family not in skipped))
    ]
    if not cases:
        raise NexusNotifyError("none of the chosen systems is installed")
    versions: dict[str, str] = {}
    for system in {s.family: s for s in systems if s.family not in skipped}.values():
        versions |= await system.versions()
    # An idle node's cost shows only over minutes.
    async with nullcontext() if choice.cases or choice.families else idle_nodes() as idle_cost:
        report = await _measure(cases, runs, None, versions, say)
        return replace(report, idle_node=idle_cost() if idle_cost else None, skipped=skipped)


async def run_on_cluster(choice: Choice, runs: int, urls: Sequence[str], say: Say) -> Report:
    """Measure the path from the first of these nodes to the last."""
    statuses = [await node_status(url) for url in urls]
    nodes = len({status["id"] for status in statuses})
    versions = {OURS.name: ", ".join(sorted({status["version"] for status in statuses}))}
    cases = own_cluster_cases(choice, nodes, statuses[0]["secure"])
    return await _measure(cases, runs, Servers(urls), versions, say)


async def _measure(
    cases: Sequence[Case], runs: int, given: Servers | None, versions: dict[str, str], say: Say
) -> Report:
    trials: dict[tuple[Case, Entry], list[Delivery]] = {
        (case, entry): [] for case in cases for entry in case.entries
    }
    for run in range(1, runs + 1):
        # Taking turns, in alternating order, spreads the machine's drift over all systems.
        for case, entry in trials if run % 2 else reversed(trials):
            say(f"run {run} of {runs}: {case.name}, {entry.system.name}")
            async with (
                nullcontext(given) if given else entry.system.servers(entry.nodes) as servers
            ):
                trials[case, entry].append(await run_trial(entry.system, servers, case.workload))
    reports, targets = [], []
    for case in cases:
        results = [Result.of(entry, trials[case, entry]) for entry in case.entries]
        size_bytes = None if case.name == "dicts" else case.workload.size_bytes
        paced = bool(case.workload.interval_s)
        reports.append(CaseReport(case.name, case.title, size_bytes, paced, results))
        targets += list(judge(case, results))
    return Report(runs, machine(), versions, reports, targets, None, {})


def machine() -> str:
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, {'uvloop' if find_spec('uvloop') else 'asyncio'}"
    )
