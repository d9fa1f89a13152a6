"""From made-up trials to verdicts, tables and the picture."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from nexusnotify.errors import InvalidArgument
from nexusnotify_tools.bench.cases import CASES, Entry
from nexusnotify_tools.bench.plan import Choice, local_cases, own_cluster_cases
from nexusnotify_tools.bench.plot import plot
from nexusnotify_tools.bench.results import CaseReport, Report, Result
from nexusnotify_tools.bench.systems import (
    JETSTREAM,
    JETSTREAM_NARROW,
    NATS,
    OURS,
    OURS_CROWDED,
    OURS_WITH_TLS,
    ZENOH,
)
from nexusnotify_tools.bench.tables import Table, report_blocks
from nexusnotify_tools.bench.targets import judge
from nexusnotify_tools.bench.trial import Delivery
from nexusnotify_tools.bench.usage import Usage


def result(system, *rates: int, lost=0, delays_s=(), subscription_bytes=None) -> Result:
    usage = {"source": Usage(0.5, 40_000_000), "receiver": Usage(0.25, 50_000_000)}
    trials = [
        Delivery(rate + lost, rate, 0, 1, list(delays_s), usage, subscription_bytes)
        for rate in rates
    ]
    return Result.of(Entry(system), trials)


def verdicts(case, *results: Result) -> list[tuple[float, bool | None]]:
    return [(round(finding.value, 2), finding.met) for finding in judge(case, results)]


def test_targets_compare_medians_with_the_peers_that_were_measured() -> None:
    results = result(OURS, 100, 300, 900), result(ZENOH, 300), result(NATS, 200)
    assert verdicts(CASES["one-node"], *results) == [(1, True), (1.5, False)]


def test_a_target_is_judged_against_a_peers_better_setting() -> None:
    results = result(OURS, 800), result(JETSTREAM, 100), result(JETSTREAM_NARROW, 200)
    assert verdicts(CASES["one-node"], *results) == [(4, False)]


def test_a_loss_meets_no_target() -> None:
    assert verdicts(CASES["small"], result(OURS, 900, lost=1), result(ZENOH, 300)) == [(3, False)]


def test_no_other_system_stands_in_for_ours() -> None:
    assert verdicts(CASES["one-node"], result(OURS_WITH_TLS, 900), result(ZENOH, 300)) == []


def test_another_size_has_ratios_but_no_verdicts() -> None:
    (case,) = local_cases(Choice(["one-node"], size_bytes=100))
    assert verdicts(case, result(OURS, 900), result(ZENOH, 300)) == [(3, None)]


def test_latency_is_better_when_it_is_lower() -> None:
    ours = result(OURS, 1, delays_s=[n / 1e6 for n in range(1, 1001)])
    assert ours.latency_us == pytest.approx({"p50": 500, "p90": 900, "p99": 990, "p99.9": 999})
    peers = (result(peer, 1, delays_s=[600e-6]) for peer in (ZENOH, NATS))
    assert verdicts(CASES["latency"], ours, *peers) == [(0.83, True), (1.65, False)]


def test_subscriptions_are_judged_by_rate_and_by_memory() -> None:
    results = result(OURS_CROWDED, 90, subscription_bytes=2500), result(OURS, 100)
    assert verdicts(CASES["subscriptions"], *results) == [(0.9, True), (2500, False)]


def test_even_a_total_loss_is_tabled_and_drawn() -> None:
    nothing = result(NATS, 0, lost=8)
    rates = CaseReport("one-node", "A <title>", 64, False, [result(OURS, 1000, 3000), nothing])
    cases = [rates, replace(rates, name="latency", paced=True, results=[nothing])]
    report = Report(2, "a machine", {}, cases, [], None, {})
    first, second = (block for block in report_blocks(report) if isinstance(block, Table))
    assert first.markdown().splitlines()[2] == (
        "| one-node | NexusNotify | 1 | 64 | 2,000 | 1,000 to 3,000 | 100% | 0 "
        "| 333.3 / - / 166.7 | 40 / - / 50 |"
    )
    assert len(second.rows[0]) == len(second.headings)
    texts = set(ElementTree.fromstring(plot(report)).itertext())
    assert {"A <title>", "2,000", "0, lost 8", "nothing arrived"} <= texts


def test_a_choice_keeps_only_what_it_names() -> None:
    cases = local_cases(Choice(["dicts", "large"], ["zenoh"], size_bytes=100))
    assert [(c.name, c.entries, c.workload.size_bytes) for c in cases] == [
        ("large", (Entry(ZENOH),), 65536)
    ]
    with pytest.raises(InvalidArgument, match="zenoh has no part in dicts"):
        local_cases(Choice(["dicts"], ["zenoh"]))
    with pytest.raises(InvalidArgument, match="direct cannot use the given nodes"):
        own_cluster_cases(Choice(["direct"]), nodes=2, secure=False)
