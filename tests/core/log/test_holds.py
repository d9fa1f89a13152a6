"""The table of holds, against a plain list of all that it was told."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from nexusnotify.log.holds import Holds, Reason

RECEIVERS = [1, 2]
REASONS = {
    **dict.fromkeys(RECEIVERS, Reason.ABSENT),
    "new": Reason.ANNOUNCING,
    "far": Reason.UNREACHABLE,
}
small = st.integers(0, 3)
steps = st.lists(
    st.tuples(st.just("add"), st.sampled_from(list(REASONS)), small, small, st.integers(1, 3))
    | st.tuples(st.just("present"), st.sampled_from(RECEIVERS), small)
    | st.tuples(st.just("wait"), small)
    | st.tuples(st.just("attach again")),
    max_size=20,
)


@given(steps)
def test_a_hold_lasts_until_its_deadline_or_return_and_the_source_is_told(steps) -> None:
    holds, now = Holds(), 0
    added: dict[object, list[tuple[int, int, int]]] = {}
    present: Counter[int] = Counter()
    told: Counter[int] = Counter()
    for action, *values in steps:
        if action == "add":
            owner, seq, for_s, count = values
            holds.add(owner, seq, now + for_s, REASONS[owner], count)
            added.setdefault(owner, []).append((seq, now + for_s, count))
        elif action == "present":
            receiver, count = values
            holds.count(receiver, count - present[receiver])
            present[receiver] = count
        elif action == "wait":
            now += values[0]
        else:
            told.clear()
            holds.report_all()

        merged = {
            owner: [
                pick(column)
                for pick, column in zip((min, max, max), zip(*its, strict=True), strict=True)
            ]
            for owner, its in added.items()
        }
        left = {
            owner: (seq, deadline, count)
            for owner, (seq, deadline, count) in merged.items()
            if deadline > now and present[owner] < count
        }
        added = {owner: added[owner] for owner in left}
        assert holds.expire(now) == min((one[1] for one in left.values()), default=None)
        for reason in (None, *Reason):
            seqs = [one[0] for owner, one in left.items() if reason in (None, REASONS[owner])]
            assert holds.held(2, *filter(None, [reason])) == min([2, *seqs])
        assert holds.subscriptions == present.total()
        assert holds.knows_audience == (set(left) <= set(RECEIVERS))

        counts, absent_s = holds.changes(now)
        dict.update(told, counts)
        for receiver in RECEIVERS:
            assert told[receiver] == (left[receiver][2] if receiver in left else present[receiver])
        assert absent_s == {one: left[one][1] - now for one in counts if one in left}
        assert holds.changes(now) == ({}, {})


def test_a_receiver_is_stuck_for_as_long_as_it_vanishes_at_no_later_number() -> None:
    holds = Holds()
    vanishings = [(5, 0), (5, 3), (4, 7), (6, 8), (6, 10)]
    assert [holds.stuck_s(1, seq, now) for seq, now in vanishings] == [0, 3, 7, 0, 2]


def test_only_the_latest_vanishings_are_remembered() -> None:
    holds = Holds()
    for receiver in range(1000):
        holds.stuck_s(receiver, 5, 0)
    assert (holds.stuck_s(999, 5, 9), holds.stuck_s(0, 5, 9)) == (9, 0)
