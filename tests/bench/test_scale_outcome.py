"""The scale cases' judge notices each way of breaking the promise."""

import math
from collections.abc import Sequence

import pytest

from nexusnotify_tools.bench.scale.outcome import Heard, Outcome, Span, judge
from nexusnotify_tools.bench.scale.script import Script

START = 100.0
# One a second: three of source 0, one of source 1, and one of an event that nobody wants.
SCRIPT = Script([], [], [(0, "a/x"), (0, "a/y"), (0, "a/x"), (1, "a/z"), (1, "b")], interval_s=1)


def judged(numbers: Sequence[int], since: float = 0, until: float = math.inf) -> Outcome:
    heard = Heard()
    heard.spans.append(Span("a/*", since, until))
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


def test_a_changed_subscription_is_owed_what_was_published_while_it_stood() -> None:
    outcome = judged([0, 1], since=START + 0.5, until=START + 3.5)
    assert (outcome.owed, outcome.owed_to_changed, outcome.missing, outcome.faulty) == (2, 2, 1, 0)


def test_latency_counts_from_when_a_notification_was_due() -> None:
    assert judged([0, 1]).delays_s == [0.5, 0.5]
