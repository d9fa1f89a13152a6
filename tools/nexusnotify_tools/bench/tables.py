"""Lays a benchmark's results out as tables and lines of text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nexusnotify_tools.bench.results import PERCENTILES, CaseReport, Report, Result
from nexusnotify_tools.bench.scale.finding import Finding
from nexusnotify_tools.bench.soap_suite import NODES, SoapReport

_ROLES = ("source", "servers", "receiver")
_COSTS = ("Lost", "CPU, us", "Memory, MB")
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
    if cases := [case for case in report.cases if not case.paced]:
        rows = [[*_names(c, r), *_rates(c, r), *_costs(r)] for c in cases for r in c.results]
        yield Table(
            ("Case", "System", "Nodes", "Bytes", "Median/s", "Spread", "Share", *_COSTS), rows
        )
    if cases := [case for case in report.cases if case.paced]:
        rows = [[*_names(c, r), *_latencies(r), *_costs(r)] for c in cases for r in c.results]
        percentiles = (f"{name}, us" for name in PERCENTILES)
        yield Table(("Case", "System", "Nodes", "Bytes", *percentiles, "p50 spread", *_COSTS), rows)
    yield "CPU is for each message, and memory is the peak. Both read: source / servers / receiver."
    if report.targets:
        yield findings_table(report.targets)
    if idle := report.idle_node:
        yield (
            f"An idle node: {idle.resident_bytes / 1e6:.0f} MB resident, "
            f"{idle.core_share:.2%} of a core over {idle.seconds:.0f} s."
        )


def soap_blocks(report: SoapReport) -> Iterator[Block]:
    yield f"{setting(report)} {report.size_bytes:,} bytes, through {NODES} nodes."
    yield Table(
        ("Case", "Median/s", "Spread", "CPU, us", "Echo/s", "Echo CPU, us", "Lost"),
        [
            (
                result.system,
                f"{result.median_rate:,.0f}",
                _spread(result.rates),
                f"{result.processor_us:,.1f}",
                f"{result.echo_median_rate:,.0f}",
                f"{result.echo_processor_us:,.1f}",
                _losses(result.lost, result.faulty),
            )
            for result in report.results
        ],
    )
    yield "CPU is for each notification, at the busier node or at the bare echo server."


def findings_table(findings: Sequence[Finding]) -> Table:
    return Table(
        ("Case", "Figure", "Reached", "Target", "Verdict"),
        [
            (f.case, f.figure, f"{_number(f.value)} {f.unit}".strip(), f.target, _VERDICTS[f.met])
            for f in findings
        ],
    )


def setting(report: Report | SoapReport) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report.versions.items())
    return f"{versions}.\n{report.machine}. Runs: {report.runs}."


def _names(case: CaseReport, result: Result) -> list[str]:
    size = f"{case.size_bytes:,}" if case.size_bytes else ""
    return [case.name, result.system, str(result.nodes), size]


def _rates(case: CaseReport, result: Result) -> list[str]:
    fastest = max(other.median_rate for other in case.results)
    share = f"{result.median_rate / fastest:.0%}" if fastest else ""
    return [f"{result.median_rate:,.0f}", _spread(result.rates), share]


def _latencies(result: Result) -> list[str]:
    if not result.latency_us:
        return [""] * (len(PERCENTILES) + 1)
    return [
        *(f"{us:,.0f}" for us in result.latency_us.values()),
        _spread(result.median_latencies_us),
    ]


def _costs(result: Result) -> list[str]:
    megabytes = {role: size / 1e6 for role, size in result.peak_bytes.items()}
    return [
        _losses(result.lost, result.faulty),
        _by_role(result.processor_us, ",.1f"),
        _by_role(megabytes, ",.0f"),
    ]


def _by_role(values: Mapping[str, float], form: str) -> str:
    return " / ".join(format(values[role], form) if role in values else "-" for role in _ROLES)


def _spread(values: Sequence[float]) -> str:
    return f"{min(values):,.0f} to {max(values):,.0f}"


def _losses(lost: int, faulty: int) -> str:
    return f"{lost:,}" + (f" (and {faulty:,} faulty)" if faulty else "")


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.2f}"
