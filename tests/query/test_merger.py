"""Copies of one stream, cut differently and dying at any point, merge into that stream."""

import random

import pytest

from nexusnotify.processing.times import MIN_TIME
from nexusnotify.query.flow.merger import PATIENCE_S, Merger
from nexusnotify.query.flow.pieces import Piece


def cut(rng, first, last):
    """The pieces of a copy that has had the numbers after `first` up to `last`."""
    ends = sorted({last, *(rng.randint(first + 1, last) for _ in range(8))})
    for after, until in zip([first, *ends], ends, strict=False):
        numbers = list(range(after + 1, until + 1))
        yield Piece("lane", after or MIN_TIME, until, numbers, numbers)


def merged(rng, copies):
    merger, taken = Merger({}), []
    queues = [(str(rank), rank, list(pieces)) for rank, pieces in enumerate(copies)]
    while queues := [one for one in queues if one[2]]:
        name, rank, pieces = rng.choice(queues)
        merger.now_s += rng.choice([0, 0, 0.1, PATIENCE_S])
        merger.hear(name, rank)
        taken += merger.take(name, pieces.pop(0)) + merger.overdue()
    for _ in copies:
        merger.now_s += PATIENCE_S
        taken += merger.overdue()
    return taken


@pytest.mark.parametrize("seed", range(50))
def test_whole_copies_give_each_item_once_and_no_gap(seed):
    rng = random.Random(seed)
    lasts = rng.sample([100, rng.randint(1, 100), rng.randint(1, 100)], 3)
    taken = merged(rng, [cut(rng, 0, last) for last in lasts])
    assert [item for piece in taken for item in piece.items] == list(range(1, 101))
    assert [piece for piece in taken if piece.missed is not None] == []


@pytest.mark.parametrize("seed", range(50))
def test_what_no_copy_brings_lies_in_a_gap(seed):
    rng = random.Random(seed)
    copies = [cut(rng, 0, rng.randint(1, 60)), cut(rng, rng.randint(1, 90), 100)]
    accounted = []
    for piece in merged(rng, copies):
        is_gap = piece.missed is not None
        accounted += range(max(piece.after, 0) + 1, piece.until + 1) if is_gap else piece.items
    assert accounted == list(range(1, 101))


def test_one_that_joins_keeps_the_first_piece_of_a_copy_that_was_placed_again():
    merger = Merger({}, joins=True)
    merger.hear("copy", 1)
    taken = merger.take("copy", Piece("lane", MIN_TIME, 1, [1], [1]))
    taken += merger.take("copy", Piece("lane", 1, 2, [2], [2]))
    merger.now_s += PATIENCE_S
    assert [item for piece in taken + merger.overdue() for item in piece.items] == [1, 2]
