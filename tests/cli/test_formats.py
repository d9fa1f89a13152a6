"""CSV and GeoJSON, as other programs read them."""

import csv
import io
import json
import math

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nexusnotify import Notification
from nexusnotify_tools.cli.formats import table
from nexusnotify_tools.cli.formats.features import GeoJson
from tests.storage.disks import T0

SQUARE = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 0]]]}


def as_csv(*notifications, notes=None):
    form = table.Csv((notes if notes is not None else []).append)
    return b"".join([*(form.add([one]) for one in notifications), form.end()]).decode()


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def features_of(*notifications):
    form = GeoJson()
    text = b"".join([*(form.add([one]) for one in notifications), form.end()])
    assert json.loads(text)["type"] == "FeatureCollection"
    return json.loads(text)["features"]


def test_a_row_has_a_column_for_each_field_of_any_row():
    data = {"speed": -1.5, "on": True, "at": T0, "raw": b"\xff\0", "stops": [1, "é"], "key": "-7"}
    first = Notification(
        "bus", data, key="7", time=T0, location=(-97.7, 30), units={"speed": "m/s"}
    )
    second = Notification("bus", {"speed": -math.inf, "note": 'a,"b"\n\x1b'}, headers={"h": "1"})
    assert as_csv(first, second).splitlines() == [
        "event,key,time,longitude,latitude,speed,on,at,raw,stops,data.key,units.speed,note,"
        "headers.h,source,source_name,seq",
        "bus,7,2026-01-02T08:00:00Z,-97.7,30,-1.5,true,2026-01-02T08:00:00Z,/wA=,"
        '"[1,""é""]",-7,m/s,,,,,1',
        'bus,,1970-01-01T00:00:00Z,,,,,,,,,,"a,""b""\\n\\x1b",1,,,1',
    ]


def test_nothing_is_a_header_alone():
    assert as_csv() == "event,key,time,source,source_name,seq\n"


@given(st.text("=+-@\uff1d;, \xa0\t\r\n\"'1A(", min_size=1))
@example("=1+1")
@example("-1+1")
@example('x;"=1+1')
def test_no_cell_is_a_formula_wherever_text_stands(text):
    data = {text: text, "list": [text], "bytes": b"\xf8"}
    one = Notification(text, data, key=text, headers={text: text}, source_name=text)
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(as_csv(one)), delimiter=separator):
            for cell in row:
                # A line's first cell is the event, and another separator leaves its commas in it.
                if cell.lstrip().startswith(tuple("=+-@\uff1d")):
                    assert float(cell.partition(",")[0]) < 0


def test_a_field_that_comes_after_the_header_is_not_left_out(monkeypatch):
    monkeypatch.setattr(table, "SAMPLE_ROWS", 1)
    data, notes = [{"other_fields": 1}, {"b": 2}, {"b": 3, "c": "=4"}, {"d": 5}], []
    rows = rows_of(as_csv(*(Notification("a", one) for one in data), notes=notes))
    assert [row["_other_fields"] for row in rows] == ["", "", '{"c":"=4"}', '{"d":5}']
    assert [row["b"] for row in rows] == ["", "2", "3", ""]
    assert len(notes) == 1 and "'c'" in notes[0]


def test_rows_are_written_once_the_header_is_known():
    form = table.Csv(print)
    assert form.add([Notification("a", 1)] * table.SAMPLE_ROWS) == b""
    assert form.add([Notification("a", 1)]).count(b"\n") == table.SAMPLE_ROWS + 2
    assert (form.add([Notification("a", 1)]).count(b"\n"), form.end()) == (1, b"")


def test_columns_are_limited():
    (row,) = rows_of(as_csv(Notification("a", {f"f{n}": n for n in range(table.MAX_COLUMNS + 1)})))
    assert row["other_fields"] == '{"f1000":1000}'


def test_a_feature_has_the_location_and_the_columns():
    point, square, nowhere = features_of(
        Notification("a", {"n": 1}, key="k", location=(1, 2, 3), source="ab"),
        Notification("a", {"location": "hall"}, location=SQUARE),
        Notification("a", "\x9b"),
    )
    assert (point["id"], point["geometry"]["coordinates"]) == ("ab-1", [1, 2, 3])
    assert point["properties"].items() >= {"event": "a", "key": "k", "n": 1}.items()
    assert (square["geometry"], square["properties"]["location"]) == (SQUARE, "hall")
    assert "location.location" not in square["properties"]
    assert (nowhere["geometry"], nowhere["properties"]["data"]) == (None, "\x9b")
    assert features_of() == []


def test_a_circle_is_its_centre():
    circle = {"type": "Circle", "coordinates": [1, 2], "radius": 30}
    several = {"type": "GeometryCollection", "geometries": [circle]}
    one, other = features_of(*(Notification("a", location=at) for at in (circle, several)))
    assert one["geometry"] == other["geometry"]["geometries"][0] == circle | {"type": "Point"}
    assert one["properties"]["location"] == circle


def test_a_place_on_a_map_is_converted_and_one_on_a_plan_has_no_geometry():
    line = {"type": "LineString", "coordinates": [[0, 0, 5], [111319.49, 0, 6]]}
    (mapped,) = features_of(Notification("a", location=line, crs="EPSG:3857"))
    assert mapped["geometry"]["coordinates"][1] == pytest.approx([1, 0, 6])
    for crs in ("floor-2", "EPSG:1", "EPSG:32633"):
        (plan,) = features_of(Notification("a", location=(1e12, 4), crs=crs))
        assert plan["geometry"] is None
        assert plan["properties"].items() >= {"x": 1e12, "y": 4, "crs": crs}.items()
