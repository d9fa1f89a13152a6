"""What fuzzing and the trials of the limits have found."""

import base64
import json
import tracemalloc
from functools import reduce

import msgpack
import msgspec
import pytest

from nexusnotify import Notification
from nexusnotify.errors import (
    InvalidArgument,
    InvalidCursor,
    InvalidData,
    InvalidEvent,
    InvalidUnits,
)
from nexusnotify.limits import MIB, check_bytes, check_seconds, quoted
from nexusnotify.log.cursor import from_text, to_text
from nexusnotify.processing.packing import unpacked
from nexusnotify.selectors.patterns import normal_patterns
from nexusnotify.units.conversion import checked_units
from nexusnotify.wire import values
from nexusnotify.wire.jsonform import notification_to_json
from nexusnotify.wire.values import encode
from nexusnotify_tools.files import UnreadableFile
from tests.files.reading import read
from tests.fuzz.targets.names import sealed


@pytest.mark.parametrize(
    "location",
    [
        {"type": "Point", "coordinates": [msgpack.Timestamp(0), 1.0]},
        {"type": "Circle", "radius": msgpack.ExtType(5, b"x")},
        {"type": "GeometryCollection", "geometries": [{"type": b"Point"}]},
        ["no", "mapping"],
    ],
)
def test_a_foreign_location_that_is_no_geometry_is_none(location):
    notification = Notification("e", location=msgpack.packb(location))
    assert json.loads(notification_to_json(notification))["location"] is None


def test_a_cursor_with_the_greatest_times_is_read_again_once_written():
    most = 2**63 - 1
    text = sealed(msgpack.packb([most, [[bytes(16), 7, 2, most]], [[1, most, most]], 0, most]))
    cursor = from_text(to_text(from_text(text, 0.0), 1.0), 1.0)
    assert (cursor.places[bytes(16)].seq, cursor.positions) == (7, {1: most})


def test_a_cursor_far_too_long_names_the_limit():
    with pytest.raises(InvalidCursor, match="100,000 sources"):
        from_text("c1." + "A" * 7_000_000, 0.0)


_TEXT = "t" * MIB


@pytest.mark.parametrize(
    "data", [[_TEXT] * 200, {str(n): _TEXT for n in range(200)}, [{_TEXT: 1}] * 200], ids=type
)
def test_data_that_repeats_a_text_is_refused_before_it_is_encoded(data):
    tracemalloc.start()
    try:
        with pytest.raises(InvalidData, match="the limit is 1 MiB"):
            encode(data)
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()


def test_patterns_are_read_no_further_than_their_limit():
    numbers = iter(range(10**5))
    with pytest.raises(InvalidEvent, match="1,000"):
        normal_patterns(map(str, numbers))
    assert next(numbers) == 1001


def test_a_value_that_python_cannot_spell_still_gets_its_own_error():
    with pytest.raises(InvalidArgument, match="hold is a huge int"):
        check_seconds("hold", 10**5000, 0, 3600)
    with pytest.raises(InvalidArgument, match="to 1 TiB"):
        check_bytes("buffer_bytes", 10**5000)
    assert quoted(reduce(lambda inner, _: [inner], range(100_000), [])) == "a huge list"


@pytest.mark.parametrize("line", ["A title\n", "# made by a, b and c\n"])
def test_a_header_below_too_long_a_preamble_is_refused_and_not_misread(line):
    table = "a,b\n" + "1,2\n" * 100
    assert read(line * 49 + table).data == [{"a": 1, "b": 2}] * 100
    with pytest.raises(UnreadableFile, match=r"line 51 .* the limit is 49"):
        read(line * 50 + table)


def test_a_row_of_too_many_lines_names_the_limit():
    assert "1,000 lines" in read('a,b\n1,2\n1,"' + "x\n" * 1000 + '"\n').bad[0].cause


def test_a_whole_json_number_gives_one_key_and_event_however_it_is_spelled():
    rows = read('{"id": 70}\n{"id": 70.0}\n{"id": 7e1}\n', "bus/{id}", key="id").rows
    assert [(row.event, row.key) for row in rows] == [("bus/70", "70")] * 3


def test_too_large_an_exponent_names_the_limit():
    with pytest.raises(InvalidUnits, match="from -9 to 9"):
        checked_units({"f": "m^-10"})


@pytest.mark.parametrize("layer", [b"\x91", b"\x81\xa1k"], ids=["lists", "dicts"])
def test_a_foreign_value_past_the_depth_limit_is_malformed(layer):
    def nested(depth):
        return memoryview(b"\xdd\0\0\0\x02\x01" + layer * depth + b"\x01")

    assert len(values.decode_list(nested(255))[0]) == 2
    with pytest.raises(ValueError, match="Recursion limit"):
        values.decode_list(nested(256))


_SAVED = ["e", 1, None, msgpack.Timestamp(0), None, None, {}, "source", "name", 1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (["source", "name", 1, 2, []], "Expected `str`, got `array`"),
        (["source", "name", "1", 2, "lost"], "Expected `int`, got `str`"),
        ([*_SAVED[:-1], None], "Expected `int`, got `null`"),
        (["e", msgpack.ExtType(5, b"x"), *_SAVED[2:]], "extension 5"),
    ],
)
def test_a_saved_result_with_a_field_of_another_type_is_refused(row, cause):
    assert unpacked(base64.b64encode(msgpack.packb(_SAVED))).data == 1
    with pytest.raises((ValueError, msgspec.ValidationError), match=cause):
        unpacked(base64.b64encode(msgpack.packb(row)))
