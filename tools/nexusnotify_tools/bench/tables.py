"""Lays a benchmark's results out as tables and lines of text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nexusnotify_tools.bench.results import PERCENTILES, CaseReport, Report, Result
from nexusnotify_tools.bench.scale.finding import Finding

_ROLES = ("source", "servers", "receiver")
_COSTS = ("Ratio", "Lost", "CPU, us", "Memory, MB")
_VERDICTS = {True: "met", False: "NOT MET", None: ""}


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        lines = [f"| {' | '.join(cells)} |" for cells in (self.headings, *self.rows)]
        return "\n".join([lines[0], "|---" * len(self.headings) + "|", *lines[1:]])


Block = Table | str


def report_blocks(report: Report) -> Iterator[Block]:
    yield setting(report)
    percentiles = [f"{name}, us" for name in PERCENTILES]
    for paced, headings in (False, ["Median/s", "Spread"]), (True, percentiles):
        cases = [case for case in report.cases if case.paced == paced]
        if rows := [_row(case, result) for case in cases for result in case.results]:
            yield Table(("Case", "System", *headings, *_COSTS), rows)
    yield (
        "Rates are messages a second, and us stands for microseconds. A ratio is to the row marked "
        "best, which is the best that we are compared with. CPU is for each message, and memory "
        "is the peak. Both read: source / servers / receiver."
    )


def findings_table(findings: Sequence[Finding]) -> Table:
    return Table(
        ("Case", "Figure", "Reached", "Target", "Verdict"),
        [
            (f.case, f.figure, f"{_number(f.value)} {f.unit}".strip(), f.target, _VERDICTS[f.met])
            for f in findings
        ],
    )


def setting(report: Report) -> str:
    return f"NexusNotify {report.version} on {report.machine}. Runs: {report.runs}."


def size_note(case: CaseReport) -> str:
    return f", {case.size_bytes:,} B" if case.size_bytes else ""


def _row(case: CaseReport, result: Result) -> list[str]:
    if case.paced:
        figures = [f"{us:,.0f}" for us in result.latency_us.values()] or [""] * len(PERCENTILES)
    else:
        rates = result.rates
        figures = [f"{result.median_rate:,.0f}", f"{min(rates):,.0f} to {max(rates):,.0f}"]
    megabytes = {role: size / 1e6 for role, size in result.peak_bytes.items()}
    return [
        case.name + size_note(case),
        result.system,
        *figures,
        f"{result.ratio:#.3g}" if result.ratio else "best" * (result.system == case.best_peer),
        f"{result.lost:,}" + (f" (and {result.faulty:,} faulty)" if result.faulty else ""),
        _by_role(result.processor_us, ",.1f"),
        _by_role(megabytes, ",.0f"),
    ]


def _by_role(values: Mapping[str, float], form: str) -> str:
    return " / ".join(format(values[role], form) if role in values else "-" for role in _ROLES)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.2f}"
