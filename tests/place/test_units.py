"""Units, from their names to the values that an application gets."""

import copy
import math
import subprocess
import sys

import msgspec
import pytest

from nexusnotify import InvalidUnits
from nexusnotify.units.conversion import check_convertible, checked_units, converter
from nexusnotify.wire.places import Traits, Unit
from tests.support import Transcript, drain, take_data, virtual

CELSIUS, FAHRENHEIT = {"t": "degC"}, {"t": "degF"}


def converted(data, have, wanted):
    traits = msgspec.msgpack.encode(Traits(units=checked_units(have)))
    return converter(traits, checked_units(wanted))(data)


@pytest.mark.parametrize(
    ("value", "have", "wanted", "expected"),
    [
        (20, "degC", "degF", 68.0),
        (0, "°C", "°F", 32.0),
        (98.6, "deg F", "℃", 37.0),
        (-40, "Celsius", "degrees Fahrenheit", -40.0),
        (273.15, "K", "degC", 0.0),
        (10, "delta_degC", "delta_degF", 18.0),
        (10, "K", "delta_degF", 18.0),
        (1, "degC/min", "degF/h", 108.0),
        (36, "km/h", "m/s", 10.0),
        (100, "mph", "kph", 160.9344),
        (45, "%", "", 0.45),
        (1500, "ppb", "ppm", 1.5),
        (1013, "hPa", "kPa", 101.3),
        (2500, "µg/m³", "mg/m3", 2.5),
        (1, "m s-2", "cm/s^2", 100.0),
        (180, "°", "rad", math.pi),
        (1, "KiB", "bit", 8192.0),
        (-70, "dBm", "dBm", -70),
        (2**63 + 1, "ns", "nanosecond", 2**63 + 1),
    ],
)
def test_a_conversion_is_exact(value, have, wanted, expected) -> None:
    assert repr(converted({"x": value}, {"x": have}, {"x": wanted})["x"]) == repr(expected)


@pytest.mark.parametrize(
    ("have", "wanted", "said"),
    [
        ("degC", "m", "different things"),
        ("C", "degF", "coulomb: write degC"),
        ("degC", "F", "farad: write degF"),
        ("delta_degC", "degF", "a difference"),
        ("dBm", "mW", "logarithmic"),
        ("dB", "%", "logarithmic"),
        ("rpm", "Hz", "different things"),
        ("deg", "%", "different things"),
    ],
)
def test_what_cannot_be_converted_names_both(have, wanted, said) -> None:
    message = f"'x' is in '{have}', which cannot be converted to '{wanted}' .*{said}"
    with pytest.raises(InvalidUnits, match=message):
        check_convertible(checked_units({"x": have}), checked_units({"x": wanted}))
    with pytest.raises(InvalidUnits, match=message):
        converted({"x": 1}, {"x": have}, {"x": wanted})
    assert converted({"x": None}, {"x": have}, {"x": wanted}) == {"x": None}


@pytest.mark.parametrize(
    "name", ["furlongz", "9**9**9", "km**9**9", "((km**9)**9)**9", "2 m", "m+s", "(m", "m/", 5]
)
def test_what_is_no_unit_is_refused(name) -> None:
    with pytest.raises(InvalidUnits, match="the unit of 'x' is"):
        checked_units({"x": name})


def test_what_is_no_mapping_of_units_is_refused() -> None:
    many = {str(number): "m" for number in range(101)}
    for units in ("degC", {1: "m"}, {"": "m"}, {"x": "m" * 300}, {"x": "Ym^9 " * 9}, many):
        with pytest.raises(InvalidUnits):
            checked_units(units)


def test_nested_fields_and_lists_are_converted_in_a_copy() -> None:
    fields = ["a.b", "a.c", "pm2.5", "rows.x", "absent", "null", "text", "flag", "text.x"]
    data = {"a": {"b": 1, "c": [1, None, [2]], "d": 1}, "pm2.5": 3, "rows": [{"x": 4}, {}]}
    others = {"null": None, "text": "5 m", "flag": True}
    given = copy.deepcopy(data | others)
    assert converted(given, dict.fromkeys(fields, "m"), dict.fromkeys(fields, "cm")) == {
        "a": {"b": 100, "c": [100, None, [200]], "d": 1},
        "pm2.5": 300,
        "rows": [{"x": 400}, {}],
        **others,
    }
    assert given == data | others
    assert converted(20, {"data": "degC"}, {"data": "degF"}) == 68
    assert converted("20", {"data": "degC"}, {"data": "degF"}) == 68


def test_a_number_without_an_advertised_unit_is_an_error() -> None:
    convert = converter(None, checked_units(FAHRENHEIT))
    assert convert({"other": 1}) == {"other": 1}
    with pytest.raises(InvalidUnits, match=r"'t' is wanted in 'degF', but .* no unit"):
        convert({"t": 1})


@pytest.mark.parametrize("scale", [0.0, -1.0, math.nan, math.inf, 5e-324])
def test_a_malformed_unit_from_a_link_is_only_inconvertible(scale) -> None:
    good, bad = Unit("t", "m", "d", 1.0, 0.0), Unit("t", "m", "d", scale, 0.0)
    for have, wanted in ((good, bad), (bad, good), (Unit("t", "m", "d", 1.0, math.nan), good)):
        convert = converter(msgspec.msgpack.encode(Traits(units=(have,))), (wanted,))
        with pytest.raises(InvalidUnits, match="malformed"):
            convert({"t": 1})


def test_what_nodes_run_loads_no_parser() -> None:
    program = (
        "import sys, nexusnotify.node.inspection.trials, nexusnotify.where.predicate\n"
        "assert not {'pint', 'sqlglot', 'shapely'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


async def thermometer(cluster, node, units, *readings):
    source = cluster.source(node, name="probe")
    await source.advertise("e", units=units)
    for reading in readings:
        await source.publish("e", {"t": reading}, key=str(reading))
    await source.flush()
    return source


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_each_receiver_tests_and_gets_its_own_units(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    receiver = cluster.receiver(nodes[-1])
    american = await receiver.subscribe("e", where="t >= 68", units=FAHRENHEIT)
    absolute = await receiver.subscribe("e", units={"t": "K"})
    as_sent = await receiver.subscribe("e", where="t >= 68")
    await thermometer(cluster, nodes[0], CELSIUS, 0, 20, 100)
    found = [[one.data["t"] for one in await drain(s, 3)] for s in (american, absolute, as_sent)]
    assert found == [[68, 212], [273.15, 293.15, 373.15], [100]]


@pytest.mark.parametrize("start", ["last", "retained"])
@virtual
async def test_each_value_keeps_the_unit_that_it_was_published_in(cluster, start) -> None:
    here, there = await cluster.nodes(2)
    options = {"where": "t > 60", "units": FAHRENHEIT}
    live = await cluster.receiver(there).subscribe("e", **options)
    source = await thermometer(cluster, here, CELSIUS, 10, 20)
    await source.publish("e", {"t": 25}, key="a")
    await source.advertise("e", units=FAHRENHEIT)
    await source.publish("e", {"t": 30}, key="b")
    await source.publish("e", {"t": 70}, key="c")
    await source.flush()
    late = await cluster.receiver(there).subscribe("e", start=start, **options)
    for subscription in (live, late):
        assert [one.data["t"] for one in await drain(subscription, 3)] == [68, 77, 70]


@pytest.mark.parametrize("dies", ["the receiver's node", "the source's node"])
@virtual
async def test_units_survive_a_failover(cluster, dies) -> None:
    here, there, _ = await cluster.nodes(3)
    reader = await Transcript.of(cluster.receiver(there), "e", where="t > 60", units=FAHRENHEIT)
    source = await thermometer(cluster, here, CELSIUS, 10, 20)
    await (there if dies == "the receiver's node" else here)._crash()
    await source.publish("e", {"t": 25})
    await source.advertise("e", units={"t": "K"})
    await source.publish("e", {"t": 100})
    await source.publish("e", {"t": 373.15})
    await reader.read_to(5)
    assert not reader.gaps
    assert [one.data["t"] for one in reader.items] == [68, 77, 212]


@pytest.mark.parametrize("size", [1, 2])
@virtual
async def test_subscribe_refuses_units_that_a_known_source_cannot_give(cluster, size) -> None:
    nodes = await cluster.nodes(size)
    await thermometer(cluster, nodes[0], CELSIUS)
    with pytest.raises(InvalidUnits, match=r"'degC'.*'km/h'"):
        await cluster.receiver(nodes[-1]).subscribe("e", units={"t": "km/h"})


@pytest.mark.parametrize("where", [None, "t > 60"])
@virtual
async def test_a_later_source_that_cannot_is_a_gap_or_an_error(cluster, where) -> None:
    here, there = await cluster.nodes(2)
    receiver = cluster.receiver(there)
    reader = await Transcript.of(receiver, "e", where=where, units=FAHRENHEIT)
    plain = await receiver.subscribe("e", where=where, units=FAHRENHEIT)
    source = await thermometer(cluster, here, {"t": "m"}, 1)
    await source.advertise("e", units=CELSIUS)
    await source.publish("e", {"t": 20})

    await reader.read_to(2)
    assert [(gap.first, gap.last) for gap in reader.gaps] == [(1, 1)]
    assert reader.gaps[0].reason.startswith("units: 't' is in 'm'")
    with pytest.raises(InvalidUnits, match=r"probe: 't' is in 'm'.*'degF'"):
        await take_data(plain, 1)
    assert await take_data(plain, 1) == [{"t": 68}]
