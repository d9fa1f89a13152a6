"""From made-up trials to ratios, tables and the picture."""

from xml.etree import ElementTree

import pytest

from nexusnotify.errors import InvalidArgument
from nexusnotify_tools.bench.plan import Choice, local_cases, own_cluster_cases
from nexusnotify_tools.bench.plot import plot
from nexusnotify_tools.bench.results import CaseReport, Report, Result
from nexusnotify_tools.bench.tables import Table, report_blocks
from nexusnotify_tools.bench.trial import Delivery
from nexusnotify_tools.bench.usage import Usage


def result(name: str, *rates: int, lost=0, faulty=0, delays_s=()) -> Result:
    usage = {"source": Usage(0.5, 40_000_000), "receiver": Usage(0.25, 50_000_000)}
    trials = [Delivery(n + lost, 1, n + lost, n, faulty, delays_s, usage) for n in rates]
    return Result.of(name, name == "ours", trials)


def case(*results: Result, paced=False) -> CaseReport:
    peers = [one.system for one in results if not one.ours]
    return CaseReport("one-node", "A <title>", 64, paced, list(results)).compared(peers)


def report(*cases: CaseReport) -> Report:
    return Report("1.0", "a machine", 2, list(cases), {})


def test_the_ratio_is_of_medians_and_to_the_best_peer() -> None:
    found = case(result("ours", 100, 600, 900), result("a", 200), result("b", 1, 300, 301))
    assert [one.ratio for one in found.results] == [2, None, None] and found.best_peer == "b"


def test_the_best_latency_is_the_lowest() -> None:
    ours = result("ours", 1, delays_s=[n / 1e6 for n in range(1, 1001)])
    assert ours.latency_us == pytest.approx({"p50": 500, "p90": 900, "p99": 990})
    peers = result("a", 1, delays_s=[400e-6]), result("b", 1, delays_s=[250e-6]), result("c", 1)
    assert case(ours, *peers, paced=True).results[0].ratio == pytest.approx(2)


@pytest.mark.parametrize("fault", [{"lost": 1}, {"faulty": 1}])
def test_our_own_fault_earns_no_ratio_and_is_a_failure(fault) -> None:
    faulty = case(result("ours", 900, **fault), result("a", 300))
    assert faulty.results[0].ratio is None and report(faulty).shows_loss
    assert not report(case(result("ours", 900), result("a", 300, **fault))).shows_loss


def test_even_a_total_loss_is_tabled_and_drawn() -> None:
    nothing = result("b (2.0)", 0, lost=8)
    rates = case(result("ours", 1000, 3000), result("a (1.0)", 500), nothing)
    whole = report(rates, case(nothing, paced=True))
    first, second = (block for block in report_blocks(whole) if isinstance(block, Table))
    ours, peer, _ = first.markdown().splitlines()[2:]
    assert ours == (
        "| one-node, 64 B | ours | 2,000 | 1,000 to 3,000 | 4.00 | 0 "
        "| 333.3 / - / 166.7 | 40 / - / 50 |"
    )
    assert "| a (1.0) | 500 | 500 to 500 | best |" in peer
    assert len(second.rows[0]) == len(second.headings)
    texts = set(ElementTree.fromstring(plot(whole)).itertext())
    assert {"one-node: A <title>, 64 B", "a (1.0)", "0, lost 8", "nothing arrived"} <= texts


def test_a_choice_keeps_only_what_it_names() -> None:
    cases = local_cases(Choice(["file", "large", "two-nodes"], ["tls"], size_bytes=100))
    assert [(c.name, *(s.name for s in c.systems), c.workload.size_bytes) for c in cases] == [
        ("large", "NexusNotify, TLS", 65536),
        ("two-nodes", "NexusNotify, TLS", 100),
    ]
    assert local_cases(Choice())[0].name == "positions"
    with pytest.raises(InvalidArgument, match="zenoh has no part in file"):
        local_cases(Choice(["file"], ["zenoh"]))
    with pytest.raises(InvalidArgument, match="direct cannot use the given nodes"):
        own_cluster_cases(Choice(["direct"]), nodes=2, secure=False)
