"""Compares what each subscription was handed with what the promise owed it."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

from nexusnotify import Gap
from nexusnotify.selectors.patterns import matching
from nexusnotify_tools.bench.scale.finding import Finding
from nexusnotify_tools.bench.scale.script import Script

# `unsubscribe` drops what is on its way, so the last moments before it are not owed.
IN_FLIGHT_S = 1.0


@dataclass(slots=True)
class Span:
    """One subscription, from when `subscribe` returned until `unsubscribe` was called."""

    pattern: str
    since: float = math.inf
    until: float = math.inf
    gaps: tuple[Gap, ...] = ()


class Heard:
    """One worker's arrivals, in arrays, which give the garbage collector nothing to do."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.takers = array("I")
        self.numbers = array("I")
        self.times = array("d")
        self.changes_s = array("d")

    def add(self, span: int, number: int, time: float) -> None:
        self.takers.append(span)
        self.numbers.append(number)
        self.times.append(time)


@dataclass
class Outcome:
    owed: int = 0
    missing: int = 0
    silent: int = 0  # missing, and in none of its subscription's gaps
    cut_off: int = 0  # of those, what followed its source's last arrival before an `unsubscribe`
    faulty: int = 0  # repeated, out of its source's order, or not asked for
    gaps: int = 0
    owed_to_changed: int = 0
    ended_at: float = 0  # the last arrival
    delays_s: list[float] = field(default_factory=list)  # from when each was due; sorted
    changes_s: list[float] = field(default_factory=list)  # likewise

    def findings(self, case: str) -> list[Finding]:
        delivered, complete = self.owed - self.missing, not self.missing and self.owed > 0
        cut_off = Finding(case, "of those, cut off by unsubscribe", self.cut_off, "")
        return [
            Finding(case, "delivered", delivered, "notifications", f"all {self.owed:,}", complete),
            Finding(case, "missing and in no gap", self.silent, "", "0", not self.silent),
            *([cut_off] if self.silent else []),
            Finding(case, "repeated or out of order", self.faulty, "", "0", not self.faulty),
            Finding(case, "gaps", self.gaps, "", "0", not self.gaps),
        ]


def percentile_ms(sorted_s: Sequence[float], percent: int) -> float:
    """0 if there is nothing to go by."""
    return sorted_s[math.ceil(len(sorted_s) * percent / 100) - 1] * 1000 if sorted_s else 0


def judge(script: Script, start: float, sent: Sequence[float], heard: Iterable[Heard]) -> Outcome:
    published: dict[str, list[int]] = {}
    counters = [count(1) for _ in script.sources]
    # A source is named by its place in the script.
    origins = [(str(source), next(counters[source])) for source, _ in script.notifications]
    for number, (_, event) in enumerate(script.notifications):
        published.setdefault(event, []).append(number)
    outcome = Outcome()
    for one in heard:
        handed: dict[int, list[int]] = defaultdict(list)
        for taker, number, time in zip(one.takers, one.numbers, one.times, strict=True):
            handed[taker].append(number)
            outcome.delays_s.append(time - start - number * script.interval_s)
        for taker, span in enumerate(one.spans):
            wanted = {n for event in matching((span.pattern,), published) for n in published[event]}
            owed = {n for n in wanted if span.since < sent[n] < span.until - IN_FLIGHT_S}
            outcome.owed += len(owed)
            outcome.owed_to_changed += len(owed) if span.since > start else 0
            missing = owed.difference(handed[taker])
            outcome.missing += len(missing)
            latest = dict(origins[number] for number in handed[taker]) if missing else {}
            silent = _silent([origins[number] for number in missing], latest, span.gaps)
            outcome.silent += len(silent)
            if span.until < math.inf:
                outcome.cut_off += sum(seq > latest.get(source, 0) for source, seq in silent)
            outcome.gaps += len(span.gaps)
            outcome.faulty += _count_faulty(script, handed[taker], wanted)
        outcome.changes_s += one.changes_s
        outcome.ended_at = max([outcome.ended_at, *one.times[-1:]])
    outcome.delays_s.sort()
    outcome.changes_s.sort()
    return outcome


def _silent(
    missing: list[tuple[str, int]], latest: dict[str, int], gaps: Sequence[Gap]
) -> list[tuple[str, int]]:
    by_source: dict[str, list[Gap]] = defaultdict(list)
    for gap in gaps if missing else ():
        by_source[gap.source_name].append(gap)

    def explains(gap: Gap, source: str, seq: int) -> bool:
        if seq < gap.first:
            return False
        # An open gap does not excuse a hole in what came after the source's return.
        return seq > latest.get(source, 0) if gap.last is None else seq <= gap.last

    return [one for one in missing if not any(explains(gap, *one) for gap in by_source[one[0]])]


def _count_faulty(script: Script, numbers: Iterable[int], wanted: set[int]) -> int:
    faulty = 0
    latest: dict[int, int] = {}
    for number in numbers:
        source = script.notifications[number][0]
        if number in wanted and number > latest.get(source, -1):
            latest[source] = number
        else:
            faulty += 1
    return faulty
