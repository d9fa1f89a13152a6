"""The journal, against a plain list of entries."""

from hypothesis import given
from hypothesis import strategies as st

from nexusnotify.log.journal import Entry, Journal
from nexusnotify.wire.messages import Kind, Note
from tests.core.reference import batch_of

BATCH = batch_of(1, ["e"])
steps = st.lists(
    st.tuples(st.sampled_from(["batch", "note"]), st.integers(1, 3), st.integers(0, 2))
    | st.tuples(st.just("discard"), st.integers(0, 12), st.just(0)),
    max_size=16,
)


@given(steps)
def test_a_journal_answers_as_a_list_would(steps) -> None:
    journal, kept, times, head, time = Journal(), {}, {}, 0, 0
    for action, number, pause in steps:
        if action == "discard":
            journal.discard(number)
            kept.pop(number, None)
        else:
            head, time = head + number, time + pause
            content = (BATCH, None) if action == "batch" else (None, Note(Kind.ENDED))
            kept[head], times[head] = Entry(head, time, None, *content), time
            journal.append(kept[head])

        for after in range(head + 2):
            for until in (after, after + 3, head):
                wanted = [one for at, one in kept.items() if after < at <= until]
                assert list(journal.after(after, until)) == wanted
        for moment in range(time + 2):
            position = journal.position_before(moment)
            assert all(times[at] < moment for at in times if at <= position)
            assert all(times[at] >= moment for at in kept if at > position)


def test_a_reader_in_mid_scan_skips_nothing_when_entries_go() -> None:
    journal = Journal()
    for position in range(1, 11):
        journal.append(Entry(position, 0.0, None, BATCH))
    scan = journal.after(0, 10)
    assert next(scan).position == 1
    for position in (1, 2, 3, 4, 5, 6, 8):
        journal.discard(position)
    assert [one.position for one in scan] == [7, 9, 10]


def test_discarded_entries_do_not_pile_up_behind_an_old_one() -> None:
    journal = Journal()
    for position in range(1, 1000):
        journal.append(Entry(position, 0.0, None, BATCH))
        if position > 1:
            journal.discard(position)
    assert len(journal._entries) <= 3
