"""The scale cases' judge notices each way of breaking the promise."""

import math
from collections.abc import Sequence

import pytest

from nexusnotify import Gap
from nexusnotify_tools.bench.scale.outcome import Heard, Outcome, Span, judge
from nexusnotify_tools.bench.scale.script import Client, Script

START = 100.0
# One a second: three of source 0, one of source 1, and one of an event that nobody wants.
PUBLISHED = [(0, "a/x"), (0, "a/y"), (0, "a/x"), (1, "a/z"), (1, "b")]
SCRIPT = Script([Client(0, []), Client(0, [])], [], PUBLISHED, interval_s=1)


def judged(numbers: Sequence[int], since: float = 0, until: float = math.inf, gaps=()) -> Outcome:
    heard = Heard()
    heard.spans.append(Span("a/*", since, until, gaps))
    for number in numbers:
        heard.add(0, number, START + number + 0.5)
    return judge(SCRIPT, START, [START + number + 0.25 for number in range(5)], [heard])


@pytest.mark.parametrize(
    ("numbers", "missing", "faulty"),
    [
        ([0, 1, 2, 3], 0, 0),
        ([3, 0, 1, 2], 0, 0),
        ([0, 2, 3], 1, 0),
        ([0, 1, 2], 1, 0),
        ([0, 1, 1, 2, 3], 0, 1),
        ([1, 0, 2, 3], 0, 1),
        ([0, 1, 2, 3, 4], 0, 1),
    ],
)
def test_losses_repeats_disorder_and_strays_are_counted(
    numbers: list[int], missing: int, faulty: int
) -> None:
    outcome = judged(numbers)
    assert (outcome.owed, outcome.missing, outcome.faulty) == (4, missing, faulty)
    assert all(one.met for one in outcome.findings("case")) == (missing + faulty == 0)


@pytest.mark.parametrize(
    ("source", "first", "last", "silent"),
    [
        ("0", 2, 3, 1),
        ("0", 2, None, 1),
        ("0", 3, 3, 2),
        ("0", 1, 1, 3),
        ("1", 1, 1, 2),
        ("1", 2, 3, 3),
    ],
)
def test_a_gap_explains_only_its_own_range_of_its_own_source(source, first, last, silent) -> None:
    outcome = judged([0], gaps=(Gap("id", source, first, last, "overrun"),))
    assert (outcome.missing, outcome.silent, outcome.gaps) == (3, silent, 1)


def test_an_open_gap_does_not_explain_a_hole_after_the_source_returned() -> None:
    assert judged([0, 2, 3], gaps=(Gap("id", "0", 2, None, "lost"),)).silent == 1


def test_a_changed_subscription_is_owed_what_was_published_while_it_stood() -> None:
    outcome = judged([0, 1], since=START + 0.5, until=START + 3.5)
    assert (outcome.owed, outcome.owed_to_changed, outcome.missing, outcome.faulty) == (2, 2, 1, 0)


def test_only_the_tail_of_an_ended_subscription_counts_as_cut_off() -> None:
    ended, standing = judged([1], until=START + 9), judged([1])
    assert (ended.silent, ended.cut_off, standing.silent, standing.cut_off) == (3, 2, 3, 0)


def test_latency_counts_from_when_a_notification_was_due() -> None:
    assert judged([0, 1]).delays_s == [0.5, 0.5]
