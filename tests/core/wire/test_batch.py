"""Batches, against the plain list of rows that they stand for."""

import contextlib
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nexusnotify import Notification
from nexusnotify.errors import ProtocolError
from nexusnotify.model import EPOCH, Context
from nexusnotify.wire.batch import Batch, Columns, Extras
from nexusnotify.wire.values import MALFORMED, encode

CONTEXT = Context("source", "name")
MICROSECOND = timedelta(microseconds=1)

rows = st.lists(
    st.builds(
        Notification,
        st.sampled_from(["a", "é/b"]),
        st.sampled_from([None, 1, "text", [b"bytes", {}]]),
        key=st.sampled_from([None, "", "key"]),
        time=st.integers(-(10**15), 10**16).map(lambda count: EPOCH + count * MICROSECOND),
        headers=st.sampled_from([None, {"h": "v"}]),
        source=st.just(CONTEXT.source),
        source_name=st.just(CONTEXT.source_name),
        seq=st.integers(1, 8) | st.just(2**63 - 1),
    ),
    min_size=1,
    max_size=6,
    unique_by=lambda one: one.seq,
).map(lambda some: sorted(some, key=lambda one: one.seq))


def packed(notifications: list[Notification]) -> Batch:
    keys = [one.key for one in notifications]
    headers = [one.headers or None for one in notifications]
    return Columns(
        [one.seq for one in notifications],
        [one.event for one in notifications],
        [(one.time - EPOCH) // MICROSECOND for one in notifications],
        [encode(one.data) for one in notifications],
        Extras(keys if set(keys) != {None} else None, headers if any(headers) else None),
    ).pack(0)


def received(batch: Batch | None) -> list[Notification]:
    return Batch.parse(batch.body).notifications(CONTEXT) if batch else []


@given(rows)
def test_a_batch_gives_back_its_rows(notifications) -> None:
    assert received(packed(notifications)) == notifications


@given(rows, st.sets(st.integers(0, 5)), st.integers(0, 9))
def test_a_part_of_a_batch_keeps_each_row_whole(notifications, chosen, position) -> None:
    batch, kept = packed(notifications), [n for n in sorted(chosen) if n < len(notifications)]
    assert received(batch.take(kept)) == [notifications[row] for row in kept]
    assert received(batch.after(position)) == [one for one in notifications if one.seq > position]


@given(rows)
def test_a_batch_of_any_other_length_is_refused(notifications) -> None:
    body = packed(notifications).body
    for wrong in [body + b"\0", *(body[:length] for length in range(len(body)))]:
        with pytest.raises(ProtocolError):
            Batch.parse(wrong)


@given(rows, st.integers(1, 255))
def test_a_damaged_batch_is_refused_or_still_safe_to_route(notifications, flip) -> None:
    body = packed(notifications).body
    for at in range(len(body)):
        try:
            batch = Batch.parse(body[:at] + bytes([body[at] ^ flip]) + body[at + 1 :])
        except ProtocolError:
            continue
        seqs = list(batch.seqs())
        assert seqs == sorted(set(seqs)) and batch.first <= seqs[0] <= seqs[-1] <= batch.last
        assert len(seqs) == len(batch.events()) == len(batch.columns().values) == batch.count
        Batch.parse(batch.take([0]).body)
        with contextlib.suppress(*MALFORMED):
            assert all(one.time for one in batch.notifications(CONTEXT))
