"""Judges a case's results against its targets."""

import operator
from collections.abc import Iterator, Sequence

from nexusnotify_tools.bench.cases import CASES, MAX_SUBSCRIPTION_BYTES, Case, Target
from nexusnotify_tools.bench.results import Result
from nexusnotify_tools.bench.scale.finding import Finding

_TESTS = {"at least": operator.ge, "at most": operator.le, "below": operator.lt}


def judge(case: Case, results: Sequence[Result]) -> Iterator[Finding]:
    """A target is left out if either of its systems was not measured."""
    as_listed = CASES[case.name]
    if not results or results[0].system != as_listed.entries[0].system.name:
        return
    ours, *others = results
    whole = not (ours.lost or ours.faulty)  # speed that is bought with loss meets no target
    for target in case.targets:
        rivals = [r for r in others if r.family == target.family and _figure(r, target)]
        if not (rivals and _figure(ours, target)):
            continue
        best = (max if target.figure == "rate" else min)(rivals, key=lambda r: _figure(r, target))
        ratio = _figure(ours, target) / _figure(best, target)
        figure = f"{target.figure} against {best.system}"
        if target.bound and case.workload.size_bytes == as_listed.workload.size_bytes:
            met = whole and _TESTS[target.bound](ratio, target.ratio)
            yield Finding(case.name, figure, ratio, "x", f"{target.bound} {target.ratio:g}", met)
        else:
            yield Finding(case.name, figure, ratio, "x")
    if (size := ours.subscription_bytes) is not None:
        bound, met = f"below {MAX_SUBSCRIPTION_BYTES:,}", size < MAX_SUBSCRIPTION_BYTES
        yield Finding(case.name, "node's memory for each subscription", size, "bytes", bound, met)


def _figure(result: Result, target: Target) -> float:
    if target.figure == "rate":
        return result.median_rate
    return result.latency_us.get(target.figure, 0)
