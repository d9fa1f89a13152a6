from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pytest

from nexusnotify_tools.files import ReadOptions, Row, RowReader

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are absent")


def first_rows(name: str, count: int, **options: object) -> list[Row]:
    with (DATA / name).open("rb") as stream:
        reader = RowReader(stream, name, "e", ReadOptions(timezone=UTC, **options), pytest.fail)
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
