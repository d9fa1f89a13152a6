"""Plain, slow statements of the rules, and generators of input, for the property tests."""

from collections.abc import Iterable, Sequence

from hypothesis import strategies as st

from nexusnotify.wire.batch import Batch, Columns, Extras

# Few segments, so that matches are common. Some mean something to a regular expression.
_SEGMENTS = ["a", "b", "", "a*", ".", "\n"]

events = st.lists(st.sampled_from(_SEGMENTS), min_size=1, max_size=3).map("/".join).filter(bool)
patterns = st.builds(
    lambda stem, tail: "/".join(stem + tail),
    st.lists(st.sampled_from(["*", *_SEGMENTS]), max_size=3),
    st.sampled_from([[], ["**"]]),
).filter(bool)
pattern_sets = st.sets(patterns, min_size=1, max_size=3).map(lambda some: tuple(sorted(some)))


def matches(wanted: Iterable[str], event: str) -> bool:
    if event.startswith("nexusnotify/"):
        wanted = [pattern for pattern in wanted if pattern.startswith("nexusnotify/")]
    return any(_fits(pattern.split("/"), event.split("/")) for pattern in wanted)


def _fits(pattern: list[str], event: list[str]) -> bool:
    if pattern == ["**"]:
        return True
    if not pattern or not event:
        return pattern == event
    return pattern[0] in ("*", event[0]) and _fits(pattern[1:], event[1:])


def batch_of(first: int, names: Sequence[str], time: float = 0.0) -> Batch:
    count = len(names)
    seqs = range(first, first + count)
    return Columns(seqs, list(names), [0] * count, [b"\xc0"] * count, Extras()).pack(time)
