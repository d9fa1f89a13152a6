"""Copies of the metadata store, with no nodes round them."""

import itertools
import random

import pytest

from nexusnotify.node.cluster.entries import TOMBSTONE_S, Entries
from nexusnotify.wire.metadata import Entry


def shown(copy, time):
    return {one.name: (one.version, one.value) for one in copy.page(0, time).entries}


@pytest.mark.parametrize("seed", range(60))
def test_copies_come_to_agree_and_then_fall_silent(seed):
    rng, time = random.Random(seed), 0.0
    copies, fetched = [Entries() for _ in range(4)], {}
    pairs = list(itertools.permutations(range(4), 2))

    def carry(sender, taker):
        page = copies[sender].page(fetched.get((sender, taker), 0), time, bytes([taker]))
        copies[taker].merge([*page.entries, *page.tombstones], bytes([sender]), time)
        fetched[sender, taker] = page.until
        return len(page.entries) + len(page.tombstones)

    for step in range(60):
        time += rng.expovariate(1)
        version, lifetime_s = (rng.randrange(step // 6 + 2),), rng.choice([None, 0.5, 3, 20])
        rng.choice(copies).post(
            [Entry(rng.choice("abc"), version, bytes([step]), lifetime_s)], time
        )
        carry(*rng.choice(pairs))
    for pause_s in (0, 30, TOMBSTONE_S):
        time += pause_s
        carried = [sum(itertools.starmap(carry, pairs)) for _ in range(6)]
        assert carried[-1] == 0
        assert all(shown(copy, time) == shown(copies[0], time) for copy in copies)
        assert copies[0].count == len(shown(copies[0], time))
