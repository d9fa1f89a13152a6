"""Typed data travels in a plain form, and `type=` makes it typed again."""

import enum
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import msgspec
import numpy as np
import pydantic
import pytest
from multidict import MultiDict
from numpy.typing import NDArray

from nexusnotify import InvalidArgument, InvalidData, Notification
from nexusnotify.wire.typed_forms import reader_of
from nexusnotify.wire.values import decode, encode
from tests.support import take, take_data

NOON = datetime(2024, 3, 21, 12, tzinfo=UTC)
ID = UUID(int=7)


class Door(enum.Enum):
    OPEN = "open"


@dataclass
class Reading:
    speed: float
    door: Door = Door.OPEN
    at: datetime = NOON
    fare: Decimal = Decimal("1.20")
    raw: bytes = b"\xff"
    stops: list[date] = field(default_factory=lambda: [date(2024, 3, 21)])


class Frame(msgspec.Struct, rename="camel"):
    frame_id: UUID
    readings: list[Reading]


class Model(pydantic.BaseModel):
    top_speed: float = pydantic.Field(alias="topSpeed", ge=0)
    at: datetime = NOON
    file: Path = Path("a")
    fare: Decimal = Decimal("1.20")


class Pair(NamedTuple):
    x: int
    y: int


READING = {
    "speed": 3.5,
    "door": "open",
    "at": NOON,
    "fare": "1.20",
    "raw": b"\xff",
    "stops": ["2024-03-21"],
}
TYPED = [
    (Reading(3.5), READING),
    (Frame(ID, [Reading(3.5)]), {"frameId": str(ID), "readings": [READING]}),
    (Model(topSpeed=3), {"top_speed": 3.0, "at": NOON, "file": "a", "fare": "1.20"}),
    (Door.OPEN, "open"),
    (Decimal("19.90"), "19.90"),
    (ID, str(ID)),
    (date(2024, 3, 21), "2024-03-21"),
    (time(14, 5), "14:05:00"),
    (timedelta(seconds=90), "PT90S"),
    ({4}, [4]),
    (Pair(1, 2), [1, 2]),
    (np.float32(0.5), 0.5),
    (np.float64(0.1), 0.1),
    (np.int64(-3), -3),
    (np.uint64(2**64 - 1), 2**64 - 1),
    (np.bool_(True), True),
]


@pytest.mark.parametrize(("typed", "plain"), TYPED, ids=lambda one: type(one).__name__)
async def test_each_kind_arrives_plain_or_as_its_type(cluster, node, typed, plain):
    receiver = cluster.receiver(node)
    as_plain, as_typed = [await receiver.subscribe("e", type=one) for one in (None, type(typed))]
    await cluster.source(node).publish("e", typed)
    for subscription, sent in (as_plain, plain), (as_typed, typed):
        (got,) = await take_data(subscription, 1)
        assert (got, type(got)) == (sent, type(sent))


async def test_an_array_keeps_its_shape(cluster, node):
    subscription = await cluster.receiver(node).subscribe("e", type=dict[str, np.ndarray])
    sent = np.arange(6).reshape(2, 3).T
    await cluster.source(node).publish("e", {"grid": sent})
    assert np.array_equal((await take_data(subscription, 1))[0]["grid"], sent)


class Secret(pydantic.BaseModel):
    word: pydantic.SecretStr


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (Reading(1, at=NOON.replace(tzinfo=None)), "naive"),
        (Model(topSpeed=1, at=NOON.replace(tzinfo=None)), "naive"),
        (Reading(object()), "of type object"),
        (Reading({1: 2}), "key that is not text"),
        (np.array(["2024-03-21"], "datetime64[ns]"), "datetime64"),
        (np.array([1j]), "complex128"),
        (np.zeros(2**21), "the limit is 1 MiB"),
        (Secret(word="x"), "SecretStr"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_what_has_no_plain_form_is_refused(data, cause):
    with pytest.raises(InvalidData, match=cause):
        decode(encode(data))


@pytest.mark.parametrize(
    ("kind", "good", "bad", "cause"),
    [
        (Reading, {"speed": 1}, {"speed": "fast"}, "Expected `float`, got `str` - at `$.speed`"),
        (Model, {"topSpeed": 1}, {"topSpeed": -1}, "topSpeed: Input should be greater than"),
        (list[int], [1], None, "Expected `array`, got `null`"),
    ],
    ids=["dataclass", "pydantic", "annotation"],
)
async def test_a_value_that_does_not_fit_is_a_gap(cluster, ends, kind, good, bad, cause):
    gaps = []
    subscription = await cluster.receiver(ends[1]).subscribe("e", type=kind, on_gap=gaps.append)
    source = cluster.source(ends[0])
    for data in good, bad, good:
        await source.publish("e", data, key="bus")
    assert [one.seq for one in await take(subscription, 2)] == [1, 3]
    ((first, last, reason),) = [(gap.first, gap.last, gap.reason) for gap in gaps]
    assert (first, last) == (2, 2)
    assert reason.startswith("type: ")
    assert cause in reason
    assert reason.endswith("its event is 'e', key 'bus'")


async def test_conditions_and_units_see_the_plain_form(cluster, node):
    subscription = await cluster.receiver(node).subscribe(
        "e", type=Reading, where="speed > 10 AND door = 'open'", units={"speed": "km/h"}
    )
    source = cluster.source(node)
    await source.advertise("e", units={"speed": "m/s"})
    for speed in 1, 5:
        await source.publish("e", Reading(speed))
    assert await take_data(subscription, 1) == [Reading(pytest.approx(18))]


class OneWay(pydantic.BaseModel):
    sign: str | None = pydantic.Field(None, serialization_alias="headSign")
    stop: int = pydantic.Field(0, validation_alias="stopId")


class Strict(pydantic.BaseModel, strict=True):
    count: int
    day: date
    doors: set[Door] = set()
    fare: Decimal = Decimal(1)


@pydantic.dataclasses.dataclass
class Ruled:
    speed: float = pydantic.Field(ge=0, alias="Speed")


@dataclass
class Holder:
    model: OneWay


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (OneWay, OneWay(sign="North", stopId=7)),
        (Holder, Holder(OneWay(sign="North", stopId=7))),
        (Strict, Strict(count=1, day=date(2024, 3, 21), doors={Door.OPEN})),
        (list[Ruled], [Ruled(Speed=3)]),
    ],
    ids=["aliases", "nested", "strict", "dataclass"],
)
def test_a_pydantic_value_comes_back_equal(kind, sent):
    assert reader_of(kind)(decode(encode(sent))) == sent


@pytest.mark.parametrize(
    ("kind", "plain", "cause"),
    [
        (Strict, {"count": "1", "day": "2024-03-21"}, "count: Input should be a valid integer"),
        (Strict, {"count": True, "day": "2024-03-21"}, "count: Input should be a valid integer"),
        (Ruled, {"speed": -5}, "speed: Input should be greater"),
        (list[Ruled], [{}], "0.Speed: Field required"),
    ],
)
def test_pydantics_own_rules_hold(kind, plain, cause):
    with pytest.raises(ValueError, match=cause):
        reader_of(kind)(plain)


@pytest.mark.parametrize(
    "sent", [np.array([2**64 - 1, 1], np.uint64), np.array([0.1, np.nan], np.float32)], ids=str
)
def test_an_array_gets_the_dtype_that_is_asked_for(sent):
    got = reader_of(NDArray[sent.dtype.type])(decode(encode(sent)))
    assert (got.dtype, got.tobytes()) == (sent.dtype, sent.tobytes())


@pytest.mark.parametrize(
    ("kind", "plain"),
    [
        (bytes, "test"),
        (NDArray[np.float32], ["1", 1]),
        (NDArray[np.int8], [1.5]),
        (np.ndarray, [2**64 - 1, 1]),
        (np.ndarray, ["a", 1]),
    ],
    ids=str,
)
def test_a_value_is_not_changed_to_fit(kind, plain):
    with pytest.raises(msgspec.ValidationError):
        reader_of(kind)(plain)


def test_no_key_is_respelled_or_replaced():
    class Odd(str):
        __slots__ = ()

        def __str__(self) -> str:
            return "other"

    assert decode(encode([{Odd("a"): 1, Odd("b"): 2, ID: 3}])) == [{"a": 1, "b": 2, str(ID): 3}]
    for data in {ID: 1, str(ID): 2}, MultiDict([("a", 1), ("a", 2)]):
        with pytest.raises(InvalidData, match="twice"):
            encode(data)


class Ticket(msgspec.Struct, rename="camel"):
    route_id: int
    paid: Model
    limit: Decimal | None = None


@pytest.mark.parametrize(
    ("where", "routes"),
    [
        ("paid.fare > 9.5", [10, 11]),
        ("limit IN (10, 3) OR route_id = 8", [8, 9, 10, 11]),
        ("paid.fare = limit", [10]),
        ("routeId = 9", [9]),
        ("paid.fare = '9.00' AND paid.top_speed > 0", [9]),
    ],
)
async def test_a_condition_goes_by_the_subscriptions_type(cluster, node, where, routes):
    subscription = await cluster.receiver(node).subscribe("e", type=Ticket, where=where)
    source = cluster.source(node)
    for route in range(8, 12):
        await source.publish("e", Ticket(route, Model(topSpeed=1, fare=f"{route}.00"), Decimal(10)))
    await source.flush()
    assert [one.data.route_id for one in await subscription.receive_many(timeout=0)] == routes


@pytest.mark.parametrize("kind", [7, "Reading", Path])
async def test_a_type_that_cannot_be_made_is_refused(cluster, node, kind):
    with pytest.raises(InvalidArgument, match="type is"):
        await cluster.receiver(node).subscribe("e", type=kind)


@pytest.mark.parametrize("data", [{"n": 1}, {"n": [1]}, [1]], ids=str)
async def test_no_subscription_sees_what_another_did_to_its_data(cluster, node, data):
    receiver, source = cluster.receiver(node), cluster.source(node)
    subscriptions = [await receiver.subscribe("e") for _ in range(4)]
    for _ in range(50):
        await source.publish("e", data)
    for subscription in subscriptions:
        for got in await take_data(subscription, 50):
            assert got == data
            for part in got.values() if isinstance(got, dict) else ():
                if isinstance(part, list):
                    part.clear()
            got.clear()


async def test_to_dict_is_one_flat_row(cluster, node):
    subscription = await cluster.receiver(node).subscribe("e")
    source = cluster.source(node, name="depot")
    data = {"speed": 3, "time": "own", "data.time": "too"}
    await source.publish("e", data, key="7", time=NOON, location=(1, 2), headers={"a": "b"})
    assert (await subscription.receive()).to_dict() == {
        "event": "e",
        "key": "7",
        "time": NOON,
        "longitude": 1,
        "latitude": 2,
        "speed": 3,
        "data.data.time": "own",
        "data.time": "too",
        "headers.a": "b",
        "source": source.id,
        "source_name": "depot",
        "seq": 1,
    }


@pytest.mark.parametrize(
    ("data", "column", "value"),
    [
        (b"x", "data", b"x"),
        (Reading(2), "door", Door.OPEN),
        (Frame(ID, []), "frame_id", ID),
        (Model(topSpeed=2), "top_speed", 2),
        (Pair(1, 2), "y", 2),
    ],
)
def test_to_dict_has_a_column_for_each_field(data, column, value):
    assert Notification("e", data).to_dict()[column] == value


def test_to_dict_keeps_a_field_in_one_column_with_a_location_or_without():
    data = {"longitude": 5}
    placed, bare = (
        Notification("e", data, location=(1, 2)).to_dict(),
        Notification("e", data).to_dict(),
    )
    assert (placed["longitude"], bare["longitude"]) == (5, 5)
    assert (placed["location.longitude"], placed["location.latitude"]) == (1, 2)
