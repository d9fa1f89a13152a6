"""Data arrives equal, or is refused when it is published."""

import contextlib
import enum
from collections import OrderedDict, namedtuple
from dataclasses import make_dataclass
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nexusnotify import InvalidData
from nexusnotify.limits import MAX_DATA_DEPTH, MIB
from nexusnotify.wire.values import MALFORMED, decode, encode

zones = st.integers(-23 * 60, 23 * 60).map(lambda minutes: timezone(timedelta(minutes=minutes)))
times = st.datetimes(timezones=zones).filter(lambda time: 1 < time.year < 9999)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False)
texts = st.text("a\0é\U0001f68c")
data = st.recursive(
    scalars | st.binary() | texts | times,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=10,
)


def nested(depth: int, wrap=lambda inner: [inner]):
    value = None
    for _ in range(depth):
        value = wrap(value)
    return value


@given(data)
def test_data_arrives_equal(value) -> None:
    assert decode(encode(value)) == value


@given(times)
def test_a_datetime_keeps_its_microseconds_in_any_year(time) -> None:
    assert decode(encode(time)) == time


def test_subclasses_and_tuples_arrive_as_their_plain_kind() -> None:
    class Moment(datetime):
        """As pandas and pendulum have."""

    sent = [
        namedtuple("Pair", "x y")(1, (2,)),
        OrderedDict({enum.StrEnum("Side", "left").left: enum.IntEnum("Level", "low").low}),
        bytearray(b"a"),
        memoryview(b"b"),
    ]
    assert decode(encode(sent)) == [[1, [2]], {"left": 1}, b"a", b"b"]
    assert decode(encode({"at": Moment(2024, 1, 1, tzinfo=UTC)})) == {
        "at": datetime(2024, 1, 1, tzinfo=UTC)
    }


@pytest.mark.parametrize("value", [bytes(MIB), "x" * MIB, nested(MAX_DATA_DEPTH)], ids=type)
def test_data_at_a_limit_is_taken(value) -> None:
    assert decode(encode(value)) == value


Pair = make_dataclass("Pair", ["left", "right"])
REFUSED = {
    "a byte too many": bytes(MIB + 1),
    "too many bytes of text": "é" * (MIB // 2 + 1),
    "too much in parts": [bytes(1000)] * 1100,
    "too deep": nested(MAX_DATA_DEPTH + 1),
    "a small structure that expands": nested(10, lambda inner: [inner] * 1000),
    "pairs that expand": nested(60, lambda inner: {"a": inner, "b": inner}),
    "dataclasses that expand": nested(60, lambda inner: Pair(inner, inner)),
    "a huge integer": [2**64],
    "a huge negative integer": -(2**63) - 1,
    "a lone surrogate": {"\ud800": 1},
    "a number for a key": [{1: 2}],
    "bytes for a key": {b"k": 2},
    "a naive datetime": {"at": datetime.now(UTC).replace(tzinfo=None)},
    "a datetime before the year 1": datetime.min.replace(tzinfo=timezone(timedelta(hours=1))),
    "a generator": iter([1]),
}


@pytest.mark.parametrize("value", REFUSED.values(), ids=REFUSED)
def test_what_cannot_arrive_equal_is_refused_and_leaves_no_trace(value) -> None:
    with pytest.raises(InvalidData):
        encode(value)
    assert decode(encode("next")) == "next"


def test_data_that_contains_itself_is_refused() -> None:
    value: dict = {}
    value["self"] = value
    with pytest.raises(InvalidData, match="contains itself"):
        encode(value)


@given(data, st.data())
def test_a_damaged_value_raises_only_the_stated_errors(value, draws) -> None:
    damaged = bytearray(encode(value))
    damaged[draws.draw(st.integers(0, len(damaged) - 1))] = draws.draw(st.integers(0x80, 0xDF))
    with contextlib.suppress(*MALFORMED):
        decode(bytes(damaged))


@pytest.mark.parametrize("data", [2**64, -(2**63) - 1, {"n": [2**70]}])
def test_a_huge_integer_is_refused_as_one(data) -> None:
    with pytest.raises(InvalidData, match="integer that needs more than 64 bits"):
        encode(data)
