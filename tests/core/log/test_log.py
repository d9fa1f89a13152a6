"""The log, against a plain list of batches."""

from hypothesis import given
from hypothesis import strategies as st

from nexusnotify.log.log import Log, Mark, Meter
from tests.core.reference import batch_of

small = st.integers(0, 3)
steps = st.lists(
    st.tuples(st.just("append"), small, small, st.integers(0, 20))
    | st.tuples(st.just("evict"), st.integers(0, 40), st.integers(0, 1000), st.integers(0, 25))
    | st.tuples(st.just("skip"), small, small, st.integers(0, 20)),
    max_size=20,
)


@given(steps)
def test_a_log_answers_as_a_list_would(steps) -> None:
    meter = Meter()
    log, held, floor = Log(meter), [], 0
    for action, one, two, time in steps:
        if action == "append":
            held.append(batch_of(log.head + 1 + one, ["e"] * (two + 1), time))
            held[-1].position = 2 * held[-1].last
            log.append(held[-1])
            assert held[-1].time >= time
        elif action == "skip":
            held, floor = [], log.head + 1 + one
            log.skip_to(Mark(floor, time, 2 * floor))
        else:
            log.evict(one, keep_bytes=two, before=time)
            while sum(b.size for b in held) > two and held[0].last <= one and held[0].time < time:
                floor = held.pop(0).last

        assert (log.floor.seq, log.head) == (floor, held[-1].last if held else floor)
        assert log.size_bytes == meter.used_bytes == sum(batch.size for batch in held)
        assert log.oldest is next(iter(held), None)
        times = [log.floor.time, *(batch.time for batch in held)]
        assert times == sorted(times)
        for seq in range(log.head + 2):
            assert log.next_after(seq) is next((b for b in held if b.last > seq), None)
        for position in range(2 * log.head + 2):
            passed = [batch.last for batch in held if batch.position <= position]
            assert log.seq_at(position) == max(passed, default=floor)
        for moment in range(22):
            older = [batch.last for batch in held if batch.time < moment]
            assert log.seq_before(moment) == max(older, default=floor)
        for batch in held:
            assert log.position_of(batch.first) == log.position_of(batch.last) == batch.position
        assert log.position_of(floor) == 2 * floor


def test_logs_that_share_a_meter_are_counted_together() -> None:
    meter = Meter()
    logs = [Log(meter), Log(meter)]
    for log in logs:
        log.append(batch_of(1, ["e"]))
    assert meter.used_bytes == 2 * logs[0].size_bytes > 0
    logs[0].evict(1)
    assert meter.used_bytes == logs[1].size_bytes
