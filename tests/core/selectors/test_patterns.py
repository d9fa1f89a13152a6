"""One subscription's patterns, against a plain reference."""

from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from nexusnotify.events import ROOT_SUMMARY, summary_name, watch_name
from nexusnotify.selectors.index import PatternIndex
from nexusnotify.selectors.patterns import covers, matcher, matching, overlap, wanted_rows
from nexusnotify.wire.messages import Selector
from tests.core.reference import batch_of, events, matches, pattern_sets


def spelled(segments: list[str], longest: int) -> list[str]:
    lengths = range(1, longest + 1)
    return [text for n in lengths for one in product(segments, repeat=n) if (text := "/".join(one))]


EVENTS = spelled(["a", "ab", ""], 4)
STEMS = spelled(["a", "*", ""], 3)
PATTERNS = ["**", "/**", *STEMS, *(f"{stem}/**" for stem in STEMS)]


def test_every_short_pattern_matches_what_the_rules_say() -> None:
    for pattern, event in product(PATTERNS, EVENTS):
        assert bool(matcher((pattern,))(event)) == matches([pattern], event), (pattern, event)


def test_the_matcher_the_index_and_the_comparisons_agree_on_reserved_ids() -> None:
    stems = spelled(["nexusnotify", "a", "*"], 2)
    patterns = ["**", *stems, *(f"{stem}/**" for stem in stems)]
    known = spelled(["nexusnotify", "a", "nexusnotify2"], 3)
    index: PatternIndex[str] = PatternIndex()
    found = {one: {event for event in known if matches([one], event)} for one in patterns}
    for pattern in patterns:
        index.add([pattern], pattern)
        assert set(matching((pattern,), known)) == found[pattern]
        assert {event for event in known if pattern in index.match(event)} == found[pattern]
    for wide, narrow in product(patterns, patterns):
        assert covers(wide, narrow) == (found[narrow] <= found[wide]), (wide, narrow)
        if shared := found[wide] & found[narrow] - {"nexusnotify"}:
            assert overlap(wide, narrow), shared
    assert not overlap("*/*", "nexusnotify/**")


def test_a_pattern_watches_a_name_under_which_every_match_is_advertised() -> None:
    for pattern, event in product(PATTERNS, EVENTS):
        if matches([pattern], event):
            assert watch_name(pattern) in (event, summary_name(event), ROOT_SUMMARY)


@given(pattern_sets, st.sets(events))
def test_several_patterns_find_each_match_once(wanted, known) -> None:
    assert sorted(matching(wanted, known)) == sorted(e for e in known if matches(wanted, e))


@given(pattern_sets, st.lists(events, min_size=1))
def test_the_wanted_rows_are_those_that_match_and_keep_their_numbers(wanted, names) -> None:
    batch = batch_of(5, names)
    part = batch.take(wanted_rows(Selector(wanted), batch))
    rows = list(zip(part.seqs(), part.events(), strict=True)) if part else []
    assert rows == [(seq, name) for seq, name in enumerate(names, 5) if matches(wanted, name)]
