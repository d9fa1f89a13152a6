"""Held positions, against a list that is sorted each time."""

import random

import pytest

from nexusnotify import Notification
from nexusnotify.processing.times import MAX_TIME
from nexusnotify.spatial import holding
from nexusnotify.spatial.detector import Fix

SEEN = Notification("seen")


@pytest.mark.parametrize("spread", [3, 100, 100_000])
@pytest.mark.parametrize("most", [150, 10_000])
def test_the_oldest_are_taken_in_order_and_one_time_stays_together(monkeypatch, spread, most):
    monkeypatch.setattr(holding, "MAX_HELD", most)
    rng, held, plain = random.Random(spread), holding.HeldPositions(), []
    for turn in range(400):
        new = [
            Fix(turn + rng.randrange(spread), rng.choice("abc"), 1000 * turn + at, 0, 0, SEEN)
            for at in range(rng.choice([0, 1, 1, 5, 5, 10, 200 * (turn % 10 == 0)]))
        ]
        held.add(new)
        plain = sorted(plain + new)
        before, enough, due = turn + rng.randrange(-50, spread), rng.choice([1, 4, 30]), []
        while plain and (
            (due and plain[0].time_us == due[-1].time_us)
            or (len(due) < enough and (plain[0].time_us < before or len(plain) > most))
        ):
            due.append(plain.pop(0))
        assert held.take(before, enough) == due
        assert (sorted(held), len(held)) == (plain, len(plain))
        assert held.oldest_us == (plain[0].time_us if plain else MAX_TIME)
