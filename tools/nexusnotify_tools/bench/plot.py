"""A report as one SVG picture, with a panel of bars for each case."""

from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from nexusnotify_tools.axes import linear_axis
from nexusnotify_tools.bench.results import CaseReport, Report, Result
from nexusnotify_tools.bench.tables import setting, size_note

_WIDTH, _LEFT, _RIGHT, _ROW = 1000, 290, 760, 20
# It has its own background, since a page shows it as an image and cannot style it.
_STYLE = """
text { font: 12px system-ui, sans-serif; fill: #222 }
.title { font-size: 14px; font-weight: 600 }
.faint { fill: #666; font-weight: 400; font-size: 11px }
.grid { stroke: #e2e2e2 } .whisker { stroke: #222 }
.ours { fill: #2b83cb } .peer { fill: #b4b4b4 }
"""


class _Bar(NamedTuple):
    value: float
    low: float
    high: float
    label: str


def plot(report: Report) -> str:
    parts, top = [], 10
    for case in report.cases:
        parts.append(f'<g transform="translate(0 {top})">{"".join(_panel(case))}</g>')
        top += (len(case.results) + 3) * _ROW
    top += 15
    parts.append(f'<text class="faint" x="15" y="{top}">{escape(setting(report))}</text>')
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {top + 15}" '
            f'width="{_WIDTH}" role="img" aria-label="Benchmark results"><style>{_STYLE}</style>',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _panel(case: CaseReport) -> Iterator[str]:
    bars = [_latency_bar(result) if case.paced else _rate_bar(result) for result in case.results]
    axis = linear_axis(max(bar.high for bar in bars), 5)
    bottom = (len(bars) + 1.3) * _ROW

    def x(value: float) -> float:
        return round(_LEFT + axis.share(value) * (_RIGHT - _LEFT), 1)

    legend = (
        "microseconds: the median, with a line to the 99th percentile; shorter is better"
        if case.paced
        else "rate a second: the median, with a line from the slowest run to the fastest"
    )
    yield (
        f'<text class="title" x="15" y="16">{case.name}: {escape(case.title)}{size_note(case)}'
        f'<tspan class="faint" dx="10">{legend}</tspan></text>'
    )
    for tick in axis.ticks:
        yield f'<path class="grid" d="M{x(tick)} {_ROW + 4}V{bottom}"/>'
        yield (
            f'<text class="faint" x="{x(tick)}" y="{bottom + 13}" text-anchor="middle">'
            f"{tick:,.9g}</text>"
        )
    for row, (result, bar) in enumerate(zip(case.results, bars, strict=True), 1):
        middle = (row + 0.8) * _ROW
        ratio = f" ({result.ratio:#.3g} times the best)" if result.ratio else ""
        yield (
            f'<text x="{_LEFT - 8}" y="{middle + 4}" text-anchor="end">'
            f"{escape(result.system)}</text>"
            f'<rect class="{"ours" if result.ours else "peer"}" x="{_LEFT}" '
            f'y="{middle - 7}" width="{x(bar.value) - _LEFT:.1f}" height="14"/>'
            f'<path class="whisker" d="M{x(bar.low)} {middle}H{x(bar.high)}"/>'
            f'<text x="{x(bar.high) + 6}" y="{middle + 4}">{bar.label}{ratio}</text>'
        )


def _rate_bar(result: Result) -> _Bar:
    label = f"{result.median_rate:,.0f}" + (f", lost {result.lost:,}" if result.lost else "")
    return _Bar(result.median_rate, min(result.rates), max(result.rates), label)


def _latency_bar(result: Result) -> _Bar:
    if not result.latency_us:
        return _Bar(0, 0, 0, "nothing arrived")
    median, tail = result.latency_us["p50"], result.latency_us["p99"]
    return _Bar(median, median, tail, f"{median:,.0f} / {tail:,.0f}")
