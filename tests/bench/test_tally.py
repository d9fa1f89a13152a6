from nexusnotify_tools.bench.results import Result
from nexusnotify_tools.bench.tally import Tally
from nexusnotify_tools.bench.workload import Workload


def test_a_repeat_or_a_damaged_payload_does_not_make_up_for_a_loss() -> None:
    workload = Workload(count=4, size_bytes=32)
    first, _, third, fourth = workload.payloads()
    tally = Tally(workload)
    for payload in (first, first, third[:20], fourth):
        tally.add(payload)
    result = Result.of("any", 1, [], [tally.delivery()])
    assert tally.complete
    assert (result.received, result.lost, result.faulty) == (2, 2, 2)


def test_a_total_loss_is_still_reported() -> None:
    nothing = Tally(Workload(count=4, size_bytes=32)).delivery()
    result = Result.of("any", 1, [nothing], [nothing])
    assert (result.lost, result.median_rate, result.latency_us) == (8, 0, {})
