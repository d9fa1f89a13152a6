"""Event ids, patterns and `event_id`."""

import hashlib
from datetime import UTC, datetime, timedelta, timezone
from types import SimpleNamespace

import pytest

from nexusnotify import InvalidEvent, event_id
from nexusnotify.events import normal_event, normal_pattern

NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
POINT = {"type": "Point", "coordinates": [1.5, 2]}


@pytest.mark.parametrize("normal", [normal_event, normal_pattern])
def test_the_limit_is_1024_bytes_after_normalisation(normal) -> None:
    assert normal("e\u0301" * 512) == "\u00e9" * 512
    with pytest.raises(InvalidEvent, match="1,025 bytes; the limit is 1,024"):
        normal("\u00e9" * 512 + "x")


@pytest.mark.parametrize(
    "event",
    ["", "*", "a/*/b", "a/**", "\ud800", b"a", None, "x" * 10**6],
    ids=lambda one: ascii(one)[:10],
)
def test_a_wrong_id_is_refused_in_a_short_message(event) -> None:
    with pytest.raises(InvalidEvent) as refusal:
        normal_event(event)
    assert len(str(refusal.value).encode()) < 300


@pytest.mark.parametrize("pattern", ["**/a", "a/**/b", "a/**/", "**/**"])
def test_a_double_star_may_only_end_a_pattern(pattern) -> None:
    with pytest.raises(InvalidEvent, match="last segment"):
        normal_pattern(pattern)


# Parties on different releases must reach the same id, so these never change.
@pytest.mark.parametrize(
    ("parameters", "description"),
    [
        ({}, '["k",["dict"]]'),
        ({"b": 0.5, "a": 1.0}, '["k",["dict",["a",1],["b",0.5]]]'),
        ({"a": (None, True, "é")}, r'["k",["dict",["a",["list",null,true,["text","\u00e9"]]]]]'),
        ({"a": {"z": b"\xff"}}, '["k",["dict",["a",["dict",["z",["bytes","ff"]]]]]]'),
        ({"a": NOON}, '["k",["dict",["a",["time","2024-01-01T12:00:00.000000+00:00"]]]]'),
    ],
)
def test_event_id_is_the_hash_of_a_fixed_description(parameters, description) -> None:
    assert (
        event_id("k", **parameters) == "k/" + hashlib.sha256(description.encode()).hexdigest()[:32]
    )


def test_event_id_has_a_known_value() -> None:
    assert (
        event_id("onEnterArea", room="2.019", floor=2)
        == "onEnterArea/ede8f8a462fa8cba621347b760186f56"
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ([1, 0], (1.0, -0.0)),
        ({"\u00e9": "\u00e9"}, {"e\u0301": "e\u0301"}),
        (NOON, NOON.astimezone(timezone(timedelta(hours=9)))),
        (POINT, SimpleNamespace(__geo_interface__=POINT)),
    ],
)
def test_descriptions_that_mean_the_same_give_one_id(one, other) -> None:
    assert event_id("k", kind=one) == event_id("k", kind=other)


def test_descriptions_that_differ_give_different_ids() -> None:
    values = [None, True, False, 1, 0, "1", b"1", "31", [1], [[1]], [], {}, "", ["text", "1"]]
    values += [[1, 2], [2, 1], {"a": 1}, [["a", 1]], NOON, NOON.isoformat(), 0.1, 2**64, 2**64 + 1]
    assert len({event_id("k", value=value) for value in values}) == len(values)


def looped() -> list:
    items: list = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    "value", [float("nan"), {1}, {1: 2}, NOON.replace(tzinfo=None), object(), looped()]
)
def test_a_parameter_with_no_canonical_form_is_refused(value) -> None:
    with pytest.raises(InvalidEvent):
        event_id("k", value=value)


@pytest.mark.parametrize("kind", ["", "*", "k" * 1000], ids=len)
def test_a_kind_that_gives_no_valid_id_is_refused(kind) -> None:
    with pytest.raises(InvalidEvent):
        event_id(kind)
