import pytest

from nexusnotify_tools.files import ReadOptions, UnreadableFile
from nexusnotify_tools.files.columns import EventTemplate
from nexusnotify_tools.files.jsonlines import read_json_lines
from nexusnotify_tools.files.lines import Block
from nexusnotify_tools.files.records import rows_of
from nexusnotify_tools.files.rows import RowMaker
from tests.files.reading import Reading, read


def located(rows: str, **options: str) -> Reading:
    return read(f"id;X;Y\n{rows}", lon="x", lat="y", **options)


@pytest.mark.parametrize(
    "cells",
    [
        "-97.75;30.25",
        "-97,75;30,25",
        "-097.75;+30.25",
        "97.75W;30.25 n",
        "W 97,75°;N30,25°",
        "97°45'W;30° 14' 60\" N",
        "\u221297.75;3.025e1",
    ],
    ids=ascii,
)
def test_spellings_of_degrees(cells: str) -> None:
    assert located(f"a;{cells}\nb;;", delimiter=";").rows[0].location == (-97.75, 30.25)


def test_blank_cells_give_no_location() -> None:
    reading = located("a;;\nb;NA;NULL\nc;1;\nd;0;0")
    assert [row.location for row in reading.rows] == [None, None, None, (0, 0)]
    assert reading.notes[2] == "line 4 has one coordinate only; such rows get no location"
    assert [note[:17] for note in reading.notes[3:]] == ["line 5 is at 0,0,"]


def test_json_may_have_numbers_text_nulls_or_nothing() -> None:
    text = '{"x": 1, "y": "2.5"}\n{"x": null, "y": null}\n{}\n{"x": true, "y": 1}'
    reading = read(text, lon="x", lat="y")
    assert [row.location for row in reading.rows] == [(1, 2.5), None, None]
    assert reading.bad_lines == [4]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("30.25;-97.75", "swapped"),
        ("30.25N;97.75W", "swapped"),
        ("530000;180000", "--crs"),
        ("-97.75W;30.25", "not in degrees"),
        ("1e999;1", "finite"),
    ],
)
def test_a_fault_is_the_rows_unless_every_row_has_it(cells: str, cause: str) -> None:
    reading = located(f"a;1.5;2\nb;{cells}\nc;3;4")
    assert (len(reading.rows), reading.bad_lines) == (2, [3])
    assert cause in reading.bad[0].cause
    with pytest.raises(UnreadableFile, match=f"line 2: .*{cause}"):
        located(f"a;{cells}\nb;{cells}")


def test_metres_follow_the_files_decimal_mark() -> None:
    reading = located("a;530.123;1.180,5", crs="grid", decimal="comma")
    assert reading.rows[0].location == (530_123, 1180.5)


def test_columns_that_are_missing_or_look_swapped() -> None:
    with pytest.raises(UnreadableFile, match="no column 'lng'"):
        read("lon,lat\n1,2", lon="lng", lat="lat")
    assert "swapped" in read("lon,lat\n1,2", lon="lat", lat="lon").notes[0]


def test_a_row_of_dashes_below_the_header_is_not_data() -> None:
    assert located("-;-;-\na;1;2\nb;3;4").bad_lines == [2]


def test_no_fix_does_not_hide_that_the_axes_are_swapped() -> None:
    with pytest.raises(UnreadableFile, match="swapped"):
        located("a;0;0\n" * 3 + "b;30.25;-97.75\n" * 2)


def test_the_origin_of_a_plane_is_an_ordinary_place() -> None:
    assert located("a;0;0", crs="floor").notes == []


def test_a_word_among_metres_costs_only_its_row() -> None:
    reading = located("a;530.123;2,5\nb;lost;1\nc;1;1", crs="grid", decimal="comma")
    assert (reading.rows[0].location, reading.bad_lines) == ((530_123, 2.5), [3])


@pytest.mark.parametrize(
    "content",
    [
        "lat,N/S,lon,E/W\n33.9,S,70.6,W",
        "lat,lon,Lat Dir,LON_DIR\n33.9,70.6,s,w",
        "GPSLatitudeRef,lat,GPSLongitudeRef,lon\nSouth,33.9,West,70.6",
        "lat,,lon,,n\n33.9,S,70.6,W,1",
        "lat,hemisphere,lon,hemisphere\n33.9,S,70.6,W",
        "lat,ns,lon,ew\n-33.9,S,-70.6,W",
        "lat,lon,ew\n-33.9,70.6,W",
        '{"lat": 33.9, "ns": "S", "lon": 70.6, "ew": "W"}',
    ],
)
def test_hemisphere_columns_give_the_sign(content: str) -> None:
    assert read(content, lon="lon", lat="lat").rows[0].location == (-70.6, -33.9)


def test_hemispheres_count_in_a_live_stream_too() -> None:
    maker = RowMaker(EventTemplate("e"), ReadOptions(lon="lon", lat="lat"), (), print)
    texts = ['{"lat": 3, "lon": 7}', '{"lat": 3, "ns": "S", "lon": 7, "ew": "W"}']
    [rows] = map(maker.make, read_json_lines([Block(1, texts)]))
    assert [row.location for row in rows_of(rows)] == [(7, 3), (-7, -3)]


@pytest.mark.parametrize(("crs", "y"), [("EPSG:4267", -33), ("EPSG:32719", 33)])
def test_a_hemisphere_is_the_sign_of_degrees_but_not_of_a_northing(crs: str, y: int) -> None:
    reading = read("x,y,hemisphere\n70,33,S", lon="x", lat="y", crs=crs)
    assert reading.rows[0].location == (70, y)


def test_a_direction_of_travel_is_no_hemisphere() -> None:
    assert read("lat,lon,direction\n1,2,W", lon="lon", lat="lat").rows[0].location == (2, 1)


@pytest.mark.parametrize("cells", ["-1,N", "1,", "1,X", "1N,S"])
def test_a_hemisphere_that_is_missing_or_disagrees_is_a_bad_row(cells: str) -> None:
    reading = read(f"lat,ns,lon\n1,S,2\n{cells},2\n3,N,4", lon="lon", lat="lat")
    assert ([row.location for row in reading.rows], reading.bad_lines) == ([(2, -1), (4, 3)], [3])
