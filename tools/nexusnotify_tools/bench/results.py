"""What a benchmark found. These fields are the JSON output."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from nexusnotify_tools.bench.idle import IdleCost
from nexusnotify_tools.bench.tally import Delivery

PERCENTILES = (50, 90, 99)


@dataclass(frozen=True)
class Result:
    """One system with one number of nodes, over all runs."""

    system: str
    nodes: int
    sent: int
    received: int
    lost: int
    faulty: int
    rates: list[float]
    median_rate: float
    latency_us: dict[str, float]  # empty if nothing arrived
    ratio_to: dict[str, float] = field(default_factory=dict)  # its median rate over others'

    @classmethod
    def of(
        cls, system: str, nodes: int, paced: Sequence[Delivery], flat_out: Sequence[Delivery]
    ) -> Self:
        trials = [*paced, *flat_out]
        sent, received = sum(t.sent for t in trials), sum(t.received for t in trials)
        rates = [trial.rate for trial in flat_out]
        delays_s = sorted(delay for trial in paced for delay in trial.delays_s)
        return cls(
            system=system,
            nodes=nodes,
            sent=sent,
            received=received,
            lost=sent - received,
            faulty=sum(trial.faulty for trial in trials),
            rates=rates,
            median_rate=statistics.median(rates),
            latency_us={
                f"p{percent}": delays_s[math.ceil(len(delays_s) * percent / 100) - 1] * 1e6
                for percent in PERCENTILES
                if delays_s
            },
        )


@dataclass(frozen=True)
class Report:
    size_bytes: int
    count: int
    runs: int
    machine: str
    versions: dict[str, str]
    results: list[Result]
    idle_node: IdleCost | None
    skipped: dict[str, list[str]]
