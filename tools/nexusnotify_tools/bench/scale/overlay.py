"""Lookups and idling in simulated clusters of several sizes."""

import asyncio
from collections.abc import Mapping, Sequence

from nexusnotify_tools.bench.overlay_scale import EXACT, LOGARITHMIC, Figure, grows_as_log, measure
from nexusnotify_tools.bench.scale.finding import Finding
from nexusnotify_tools.bench.workers import worker


class Simulation:
    async def figures(self, nodes: int) -> list[Figure]:
        return await asyncio.to_thread(measure, nodes)  # it runs a loop of its own


async def overlay(sizes: Sequence[int] = (10, 100, 1000)) -> list[Finding]:
    async with worker(Simulation) as one:
        return overlay_findings({n: await one.call(Simulation.figures, n) for n in sizes})


def overlay_findings(measured: Mapping[int, Sequence[Figure]]) -> list[Finding]:
    """Figure by figure. The verdict on growth stands with the largest size."""
    series: dict[tuple[str, str], dict[int, float]] = {}
    for nodes, figures in measured.items():
        for figure, value, unit in figures:
            series.setdefault((figure, unit), {})[nodes] = value
    findings = []
    for (figure, unit), values in series.items():
        for nodes, value in values.items():
            target, met = "", None
            if figure == EXACT:
                target, met = "100", value == 100
            elif figure in LOGARITHMIC and nodes == max(values):
                target, met = "grows as log N", grows_as_log(values)
            name = f"{nodes:,} nodes: {figure}"
            findings.append(Finding("overlay", name, value, unit, target, met))
    return findings
