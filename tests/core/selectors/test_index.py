"""The index of all of a node's patterns, against a plain reference."""

from hypothesis import given
from hypothesis import strategies as st

from nexusnotify.selectors.index import PatternIndex
from tests.core.reference import events, matches, pattern_sets


@given(st.lists(st.tuples(st.integers(0, 4), pattern_sets)), st.lists(events, min_size=1))
def test_answers_stay_right_as_items_come_and_go(steps, asked) -> None:
    index: PatternIndex[int] = PatternIndex()
    held: dict[int, tuple[str, ...]] = {}
    for item, wanted in steps:
        if item in held:
            index.remove(held.pop(item), item)
        else:
            index.add(held.setdefault(item, wanted), item)
        # Asking at every step fills the cache, so that a stale answer would show.
        expected = [[one for one in sorted(held) if matches(held[one], e)] for e in asked]
        assert [sorted(found) for found in index.match_each(asked)] == expected
        assert [sorted(index.match(event)) for event in asked] == expected


def test_the_deepest_pattern_needs_no_recursion() -> None:
    index: PatternIndex[str] = PatternIndex()
    index.add(["/" * 1022 + "**"], "deep")
    assert index.match("/" * 1024) == ("deep",)
    index.remove(["/" * 1022 + "**"], "deep")
    assert index.match("/" * 1024) == ()
