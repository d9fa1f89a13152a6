from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pytest

from nexusnotify.errors import InvalidArgument
from nexusnotify_tools.cli.options import read_area
from nexusnotify_tools.files import ReadOptions, Row, RowReader, UnreadableFile
from tests.files.reading import read

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are absent")


def first_rows(name: str, count: int, warn=pytest.fail, **options: object) -> list[Row]:
    with (DATA / name).open("rb") as stream:
        reader = RowReader(stream, name, "e", ReadOptions(timezone=UTC, **options), warn)
        rows = list(islice(reader, count))
    assert [row for row in rows if not isinstance(row, Row)] == []
    return rows


def test_sensor_readings_with_no_header_and_missing_values() -> None:
    columns = ("date", "time", "epoch", "mote", "temperature", "humidity", "light", "voltage")
    rows = first_rows("intel-lab/readings.txt.gz", 60_000, columns=columns, time="date,time")
    assert rows[0].time == datetime(2004, 2, 28, 0, 59, 16, 27850, UTC)
    incomplete = [row.data for row in rows if row.data["temperature"] is None]
    assert incomplete
    assert all(isinstance(data["voltage"], float) for data in incomplete)


def test_collisions_with_quoted_numbers_and_codes() -> None:
    rows = first_rows("london/collisions.csv.gz", 3000, time="date,time")
    assert rows[0].time == datetime(2025, 8, 11, 12, 29, tzinfo=UTC)
    assert rows[1].data["accident_reference"].startswith("0")
    assert all(isinstance(row.data["speed_limit"], int) for row in rows)


def test_positions_in_columns() -> None:
    columns = {"lon": "longitude", "lat": "latitude"}
    assert first_rows("london/collisions.csv.gz", 1, **columns)[0].location == (-0.08883, 51.5173)
    for row in first_rows("austin-buses/2016-02-07.csv.gz", 3000, **columns):
        assert row.location == (row.data["longitude"], row.data["latitude"])


def test_earthquakes_countries_and_districts() -> None:
    quakes = first_rows("world/earthquakes.geojson", 1000, time="time")
    assert (len(quakes), quakes[0].key, quakes[-1].line) == (146, "nc72199065", 146)
    assert quakes[0].time == datetime(2014, 4, 14, 11, 29, 11, 100_000, UTC)
    assert len(first_rows("world/countries.geojson", 1000)) == 177
    districts = (DATA / "london" / "postcodes").glob("*.geojson")
    assert sum(len(first_rows(str(path), 1000)) for path in districts) == 330


def test_a_recorded_track() -> None:
    rows = first_rows("gpx/cerknicko-jezero.gpx", 1000, print)
    assert (len(rows), rows[7].key) == (303, "ACTIVE LOG #2")
    assert rows[7].location == (14.357659249, 45.772175035, 542.320923)
    assert all(row.time for row in rows)


# The collection calls these bad, but only as advice.
ORDINARY = {
    *("bad-polygon-interiorring-rhr", "polygon_winding_order", "excessive_precision_truncated"),
    *("point-toomany", "geometrycollection_nested", "geometrycollection_single"),
    *("featurecollection-type-case", "stringcoord"),
}


def is_published(path: Path) -> bool:
    try:
        return not read(path.read_bytes(), name=path.name).bad
    except UnreadableFile:
        return False


def is_an_area(path: Path) -> bool:
    try:
        return bool(read_area(str(path), None))
    except InvalidArgument:
        return False


def test_good_and_bad_geojson() -> None:
    paths = list((DATA / "geojson").glob("*/*.geojson"))
    good = {path.stem for path in paths if path.parent.name == "good"} - {"issue82"} | ORDINARY
    assert {path.stem for path in paths if is_published(path)} == good
    # With no geometry at all, it cannot be an area.
    assert {path.stem for path in paths if is_an_area(path)} == good - {"nullgeometry"}
