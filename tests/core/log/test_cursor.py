"""A cursor as text."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nexusnotify import InvalidCursor
from nexusnotify.log.cursor import Cursor, Place, from_text, to_text
from nexusnotify.wire.messages import Start, State
from tests.fuzz.targets.names import opened, sealed

NOW = 1000.0
counts = st.integers(0, 2**63 - 1)
past = st.integers(1, 10**6).map(lambda age_s: NOW - age_s)
times = st.integers(0, 2**42).map(lambda time_ms: time_ms / 1000)
places = st.builds(Place, counts, st.sampled_from(State), past, left_behind=st.booleans())


@st.composite
def cursors(draw) -> Cursor:
    positions = draw(st.dictionaries(counts, counts, max_size=4))
    return Cursor(
        draw(st.dictionaries(st.binary(min_size=16, max_size=16), places, max_size=4)),
        positions,
        {journal: draw(past) for journal in positions if draw(st.booleans())},
        *draw(st.just((Start.FIRST, None)) | st.tuples(st.sampled_from(Start), times)),
        draw(times),
    )


@given(cursors(), st.integers(-(10**6), 10**6))
def test_it_means_the_same_in_a_process_with_another_clock(cursor, lead_s) -> None:
    read = from_text(to_text(cursor, NOW), NOW + lead_s)
    assert (read.positions, read.start, read.time) == (cursor.positions, cursor.start, cursor.time)
    assert read.closed_at == {one: at + lead_s for one, at in cursor.closed_at.items()}
    assert list(read.places) == list(cursor.places)
    for new, old in zip(read.places.values(), cursor.places.values(), strict=True):
        assert (new.seq, new.state, new.left_behind) == (old.seq, old.state, old.left_behind)
        assert not old.state or new.gone_at == old.gone_at + lead_s


@given(cursors())
def test_writing_it_again_changes_nothing(cursor) -> None:
    """Or a subscription that is resumed often would begin earlier each time."""
    text = to_text(cursor, NOW)
    assert text.startswith("c2.")
    assert to_text(from_text(text, NOW), NOW) == text


@given(times)
def test_its_beginning_never_moves_later(since) -> None:
    for time in (since, since + 0.0009):
        read = from_text(to_text(Cursor(start=Start.NOW, since=time), NOW), NOW)
        assert time - 0.001 < read.since <= time


@given(cursors(), st.data())
def test_one_that_is_cut_short_or_mistyped_is_refused(cursor, data) -> None:
    text = to_text(cursor, NOW)
    at = data.draw(st.integers(3, len(text) - 2))  # the last character has bits to spare
    for damaged in (text[:at], text[:at] + "AB"[text[at] == "A"] + text[at + 1 :]):
        with pytest.raises(InvalidCursor, match="not a whole cursor"):
            from_text(damaged, NOW)


@given(cursors())
def test_members_that_a_later_release_adds_are_ignored(cursor) -> None:
    text = to_text(cursor, NOW)
    longer = sealed(msgspec.msgpack.encode([*msgspec.msgpack.decode(opened(text)), "new"]))
    assert from_text(longer, NOW) == from_text(text, NOW)


def test_a_later_version_asks_for_an_upgrade() -> None:
    with pytest.raises(InvalidCursor, match=r"format 3.*up to 2 \(upgrade\)"):
        from_text("c3" + to_text(Cursor(), NOW)[2:], NOW)
