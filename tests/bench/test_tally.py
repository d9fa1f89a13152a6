from time import perf_counter

import pytest

from nexusnotify_tools.bench.tally import Inbox
from nexusnotify_tools.bench.workload import Supply, Workload, reading_data


def judged(inbox: Inbox, sent: int) -> tuple[int, int, int]:
    arrivals = inbox.arrivals(sent)
    return arrivals.owed, arrivals.received, arrivals.faulty


def test_a_repeat_or_a_damaged_payload_does_not_make_up_for_a_loss() -> None:
    workload = Workload(4, size_bytes=32)
    first, _, third, fourth = Supply(workload).payloads()
    ((_, add),) = (inbox := Inbox(workload)).subscriptions()
    for payload in (first, first, third[:20], fourth):
        add(payload)
    assert judged(inbox, 4) == (4, 2, 2)


@pytest.mark.parametrize(
    ("workload", "faulty"),
    [
        (Workload(events=2), 1),
        (Workload(events=2, sources=2), 0),
        (Workload(events=2, wildcards=0), 0),
    ],
)
def test_order_is_owed_from_one_source_to_one_subscription(workload, faulty) -> None:
    for numbers, expected in ((1, 0, 2, 3), faulty), ((2, 0, 3), 1):
        (_, add), *_ = (inbox := Inbox(workload)).subscriptions()
        for number in numbers:
            add(reading_data(number))
        assert judged(inbox, 4) == (4, len(numbers) - expected, expected)


def test_each_wildcard_is_owed_a_whole_copy() -> None:
    inbox = Inbox(Workload(wildcards=3))
    (_, first), (_, second), _ = inbox.subscriptions()
    first(reading_data(0))
    first(reading_data(0))
    second({**reading_data(0), "route": 803})
    assert judged(inbox, 1) == (3, 1, 2) and not inbox.has_all(1)


def test_answers_may_come_in_any_order_but_only_once() -> None:
    add = (inbox := Inbox(Workload())).expect("abc")
    for answer in "baax":
        add(answer)
    assert judged(inbox, 1000) == (3, 2, 2)


def test_a_timed_supply_says_how_many_it_gave() -> None:
    workload = Workload(size_bytes=16, seconds=0.01)
    supply, inbox = Supply(workload), Inbox(workload)
    ((_, add),) = inbox.subscriptions()
    for payload in supply.payloads():
        add(payload)
    assert judged(inbox, supply.sent) == (supply.sent, supply.sent, 0) and supply.sent


async def test_a_paced_supply_is_never_early_and_each_payload_is_timed() -> None:
    workload = Workload(4, size_bytes=32, interval_s=0.005)
    supply, inbox = Supply(workload), Inbox(workload)
    ((_, add),) = inbox.subscriptions()
    for payload in supply.payloads():
        add(payload)
        await supply.pause()
    arrivals = inbox.arrivals(4)
    assert len(arrivals.delays_s) == arrivals.received == 4
    assert arrivals.ended - supply.began >= 0.015


def test_readings_take_turns_among_the_events_and_each_event_has_one_source() -> None:
    workload = Workload(5, events=4, sources=2, prefix="e")
    readings = Supply(workload).readings(workload.event_ids())
    assert [event for event, *_ in readings] == ["e/0", "e/1", "e/2", "e/3", "e/0"]
    assert workload.by_source() == [["e/0", "e/2"], ["e/1", "e/3"]]


def test_the_time_ends_with_whichever_event_finishes_last() -> None:
    inbox = Inbox(Workload(10, events=2, wildcards=0))
    (_, even), (_, odd) = inbox.subscriptions()
    for number in 1, 3, 5, 7, 9, 0, 2, 4, 6:
        (odd if number % 2 else even)(reading_data(number))
    before = perf_counter()
    even(reading_data(8))
    assert inbox.ended >= before and judged(inbox, 10) == (10, 10, 0)
