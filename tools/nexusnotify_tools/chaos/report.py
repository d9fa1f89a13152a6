"""A run as one HTML page, with no script and nothing fetched."""

from collections.abc import Iterable, Mapping
from functools import partial
from html import escape
from pathlib import Path

from nexusnotify.limits import MIB
from nexusnotify_tools.chaos.plot import Band, Points, band_chart, line_chart
from nexusnotify_tools.chaos.scenario import Scenario
from nexusnotify_tools.chaos.trial import Outcome
from nexusnotify_tools.checker import History, timeline
from nexusnotify_tools.checker import history as h

_MOST_POINTS = 400
_FINEST_STEP_S = 0.25
_TIMELINE_LINES = 1000

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>NexusNotify chaos: {name}</title>
<style>{style}</style>
<h1>NexusNotify chaos: {name}</h1>
<pre class="{result}">{verdict}</pre>
{charts}
<h2>Timeline</h2>
<pre>{timeline}</pre>
<h2>Scenario</h2>
<pre>{scenario}</pre>
</html>
"""


def html_report(scenario: Scenario, outcome: Outcome) -> str:
    return _PAGE.format(
        name=escape(scenario.name),
        style=Path(__file__).with_suffix(".css").read_text(),
        result="held" if outcome.ok else "broken",
        verdict=escape(str(outcome)),
        charts="\n".join(_charts(outcome)),
        timeline=escape(timeline(outcome.history, outcome.verdict, _TIMELINE_LINES)),
        scenario=escape(str(scenario)),
    )


class _Clock:
    """Cuts a run into equal steps, few enough to draw."""

    def __init__(self, history: History) -> None:
        self.start = history.of(h.Cluster)[0].time
        self.length_s = history.of(h.Finished)[0].time - self.start
        self.step_s = max(_FINEST_STEP_S, self.length_s / _MOST_POINTS)

    def rates(self, runs: Iterable[h.Published | h.Delivered]) -> Points:
        """A run is spread over its time, or a steady rate would look jagged."""
        counts = [0.0] * (self._step_of(self.start + self.length_s) + 1)
        for run in runs:
            first, last = self._step_of(run.time), self._step_of(run.until)
            late = (run.until - self.start - last * self.step_s) if last > first else 0
            share = late and late / (run.until - run.time)
            counts[first] += len(run.numbers) * (1 - share)
            counts[last] += len(run.numbers) * share
        return [(self._middle(step), count / self.step_s) for step, count in enumerate(counts[:-1])]

    def peaks(self, lines: Mapping[str, Points], unit: float) -> dict[str, Points]:
        result: dict[str, Points] = {}
        for name, points in lines.items():
            peaks: dict[int, float] = {}
            for at, value in points:
                peaks[self._step_of(at)] = max(value, peaks.get(self._step_of(at), 0))
            result[name] = [(self._middle(step), peak / unit) for step, peak in peaks.items()]
        return result

    def _step_of(self, at: float) -> int:
        return int(min(at - self.start, self.length_s) / self.step_s)

    def _middle(self, step: int) -> float:
        return (step + 0.5) * self.step_s


def _charts(outcome: Outcome) -> list[str]:
    history, clock = outcome.history, _Clock(outcome.history)
    faults = _faults(history, clock)
    published = {
        one.process: clock.rates(r for r in history.of(h.Published) if r.source == one.source)
        for one in sorted(history.of(h.Opened), key=lambda one: one.process)
    }
    delivered = {
        name: clock.rates(run for run in history.of(h.Delivered) if run.subscription == name)
        for name in sorted(one.subscription for one in history.of(h.Subscribed))
    }
    chart = partial(line_chart, length_s=clock.length_s, bands=faults, step_s=clock.step_s)
    return [
        band_chart("Faults", faults, clock.length_s) if faults else "",
        chart("Published a second", published),
        chart("Delivered a second", delivered),
        chart("Worst latency, ms", clock.peaks(outcome.latencies_s, 0.001), logarithmic=True),
        chart("Resident memory, MiB", clock.peaks(outcome.memory_bytes, MIB)),
    ]


def _faults(history: History, clock: _Clock) -> list[Band]:
    ends_s = {one.name: one.time - clock.start for one in history.of(h.Healed)}
    return [
        Band(
            fault.time - clock.start,
            ends_s.get(fault.name, clock.length_s),
            " ".join([fault.kind, *fault.targets, fault.detail]),
        )
        for fault in history.of(h.Fault)
    ]
