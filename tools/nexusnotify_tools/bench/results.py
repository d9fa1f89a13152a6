"""What a benchmark found. These fields are the JSON output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Self

from nexusnotify_tools.bench.cases import Entry
from nexusnotify_tools.bench.idle import IdleCost
from nexusnotify_tools.bench.scale.finding import Finding
from nexusnotify_tools.bench.trial import Delivery

PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p99.9": 0.999}


@dataclass(frozen=True)
class Result:
    """One system in one case, over all runs."""

    system: str
    family: str
    nodes: int
    sent: int
    received: int
    lost: int
    faulty: int
    rates: list[float]
    median_rate: float
    latency_us: dict[str, float]  # empty unless it was paced and something arrived
    median_latencies_us: list[float]  # of each run
    processor_us: dict[str, float]  # for each message sent, by role
    peak_bytes: dict[str, int]  # by role
    subscription_bytes: float | None

    @classmethod
    def of(cls, entry: Entry, trials: Sequence[Delivery]) -> Self:
        sent, received = sum(t.sent for t in trials), sum(t.received for t in trials)
        rates = [trial.rate for trial in trials]
        delays_s = sorted(delay for trial in trials for delay in trial.delays_s)
        roles = trials[0].usage
        sizes = [t.subscription_bytes for t in trials if t.subscription_bytes is not None]
        return cls(
            system=entry.system.name,
            family=entry.system.family,
            nodes=entry.nodes,
            sent=sent,
            received=received,
            lost=sent - received,
            faulty=sum(trial.faulty for trial in trials),
            rates=rates,
            median_rate=median(rates),
            latency_us={
                name: delays_s[math.ceil(len(delays_s) * share) - 1] * 1e6
                for name, share in PERCENTILES.items()
                if delays_s
            },
            median_latencies_us=[median(t.delays_s) * 1e6 for t in trials if t.delays_s],
            processor_us={
                role: median(t.usage[role].processor_s / t.sent * 1e6 for t in trials)
                for role in roles
            },
            peak_bytes={role: max(t.usage[role].peak_bytes for t in trials) for role in roles},
            subscription_bytes=median(sizes) if sizes else None,
        )


@dataclass(frozen=True)
class CaseReport:
    name: str
    title: str
    size_bytes: int | None  # none for dicts
    paced: bool
    results: list[Result]


@dataclass(frozen=True)
class Report:
    runs: int
    machine: str
    versions: dict[str, str]
    cases: list[CaseReport]
    targets: list[Finding]
    idle_node: IdleCost | None
    skipped: dict[str, list[str]]

    @property
    def results(self) -> list[Result]:
        return [result for case in self.cases for result in case.results]
