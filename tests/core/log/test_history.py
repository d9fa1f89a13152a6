"""What a log remembers of what it evicted. It may overstate a loss, and must never hide one."""

from hypothesis import given
from hypothesis import strategies as st

from nexusnotify.log.history import History
from tests.core.reference import batch_of, events, matches, pattern_sets

contents = st.lists(st.lists(events, min_size=1, max_size=3), min_size=1, max_size=12)
# The small tables overflow, and merge their entries.
table_sizes = st.sampled_from([2, 4, 10, 1000])


def filled(batches: list[list[str]], evicted: int, max_events: int = 1000):
    """A history whose batch number n has the time n, and all the batches that it was given."""
    history, given = History(max_events=max_events), []
    for time, names in enumerate(batches):
        given.append(batch_of(history.head + 1, names, time))
        given[-1].position = time + 1
        history.append(given[-1])
        if time < evicted:
            history.evict_oldest()
    return history, given


def rows(batches) -> list[tuple[int, str]]:
    return [row for batch in batches for row in zip(batch.seqs(), batch.events(), strict=True)]


def last_match(batches, wanted) -> int:
    return max((seq for seq, event in rows(batches) if matches(wanted, event)), default=0)


@given(contents, st.integers(0, 12), pattern_sets)
def test_while_its_table_has_room_it_knows_exactly_what_matched(batches, evicted, wanted) -> None:
    history, given = filled(batches, evicted)
    assert history.last_evicted(wanted).seq == last_match(given[:evicted], wanted)
    last = last_match(given, wanted)
    end_of_its_batch = min((batch.last for batch in given if 0 < last <= batch.last), default=0)
    assert last <= history.last_match(wanted).seq <= end_of_its_batch


@given(contents, st.integers(0, 12), table_sizes, table_sizes)
def test_no_loss_is_hidden_by_merging_or_by_copying(batches, evicted, size, copy_size) -> None:
    history, given = filled(batches, evicted, size)
    copy = History(max_events=copy_size)
    for name, mark in history.evicted_after(0):
        copy.note_evicted(name, mark)
    for seq, event in rows(given[:evicted]):
        stem = event.rpartition("/")[0]
        for pattern in (event, "**", f"{event}/**", f"{stem}/*" if "/" in event else "*"):
            for one in (history, copy):
                assert seq <= one.last_evicted((pattern,)).seq <= history.floor.seq


@given(contents, st.integers(0, 12), table_sizes, st.integers(0, 13))
def test_a_position_never_passes_a_number_that_comes_after_it(
    batches, evicted, size, position
) -> None:
    history, given = filled(batches, evicted, size)
    assert history.passed_at(position) == max((one.last for one in given[:position]), default=0)


def test_what_a_position_has_passed_stays_safe_and_near_after_a_long_run() -> None:
    history, _ = filled([["e"]] * 3000, evicted=3000)
    assert all(history.passed_at(position) <= position for position in range(0, 3000, 7))
    assert history.passed_at(2990) == 2990


def test_the_table_of_evicted_events_is_bounded() -> None:
    history, _ = filled([[f"{number}/e"] for number in range(2000)], 2000, max_events=100)
    assert len(history.evicted_after(0)) <= 120
