"""What a benchmark found. These fields are the JSON output."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Self

from nexusnotify_tools.bench.trial import Delivery

PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}


@dataclass(frozen=True)
class Result:
    """One system in one case, over all runs."""

    system: str  # a peer's name includes its version
    ours: bool
    received: int
    lost: int
    faulty: int
    rates: list[float]
    median_rate: float
    latency_us: dict[str, float]  # empty unless it was paced and something arrived
    processor_us: dict[str, float]  # for each message, by role
    peak_bytes: dict[str, int]  # by role
    ratio: float | None = None  # of its rate, or its median latency, to that of the best peer

    @classmethod
    def of(cls, system: str, ours: bool, trials: Sequence[Delivery]) -> Self:
        rates = [trial.rate for trial in trials]
        delays_s = sorted(delay for trial in trials for delay in trial.delays_s)
        roles = trials[0].usage
        return cls(
            system=system,
            ours=ours,
            received=sum(trial.received for trial in trials),
            lost=sum(trial.owed - trial.received for trial in trials),
            faulty=sum(trial.faulty for trial in trials),
            rates=rates,
            median_rate=median(rates),
            latency_us={
                name: delays_s[math.ceil(len(delays_s) * share) - 1] * 1e6
                for name, share in PERCENTILES.items()
                if delays_s
            },
            processor_us={
                role: median(t.usage[role].processor_s / t.count * 1e6 for t in trials)
                for role in roles
            },
            peak_bytes={role: max(t.usage[role].peak_bytes for t in trials) for role in roles},
        )


@dataclass(frozen=True)
class CaseReport:
    name: str
    title: str
    size_bytes: int | None
    paced: bool
    results: list[Result]
    best_peer: str | None = None

    def compared(self, peers: Collection[str]) -> Self:
        """With the ratio of each other result to the best of these. A loss earns no ratio."""

        def figure(result: Result) -> float:
            return result.latency_us.get("p50", 0) if self.paced else result.median_rate

        if not (rivals := [r for r in self.results if r.system in peers and figure(r)]):
            return self
        best = (min if self.paced else max)(rivals, key=figure)
        results = [
            r
            if r.system in peers or r.lost or r.faulty
            else replace(r, ratio=figure(r) / figure(best))
            for r in self.results
        ]
        return replace(self, results=results, best_peer=best.system)


@dataclass(frozen=True)
class Report:
    version: str
    machine: str
    runs: int
    cases: list[CaseReport]
    skipped: dict[str, list[str]]

    @property
    def shows_loss(self) -> bool:
        return any(r.ours and (r.lost or r.faulty) for case in self.cases for r in case.results)
