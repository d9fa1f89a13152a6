import random
from datetime import UTC, datetime, timedelta

import pytest

from nexusnotify.errors import InvalidArgument
from nexusnotify_tools.files import UnreadableFile
from nexusnotify_tools.files.times import check_time_format
from nexusnotify_tools.files.zones import parse_zone
from tests.files.reading import Reading, read

MOMENT = datetime(2024, 3, 21, 14, 5, tzinfo=UTC)


def times(*cells: str, zone: str | None = "UTC", time_format: str | None = None) -> Reading:
    content = "id,t\n" + "".join(f'x,"{cell}"\n' for cell in cells)
    return read(content, time="t", timezone=zone and parse_zone(zone), time_format=time_format)


@pytest.mark.parametrize(
    "cell",
    [
        *["2024-03-21T14:05:00Z", "2024-03-21 09:05-05:00", "2024-03-21T19:35:00+0530"],
        *["2024-03-21 15:05:00.000 +01:00", "2024-03-21 14:05:00 UTC", "20240321T140500Z"],
        *["Thu, 21 Mar 2024 14:05:00 GMT", "Thu Mar 21 14:05:00 UTC 2024"],
        *["21/Mar/2024:16:05:00 +0200", "Thu Mar 21 2024 15:05:00 GMT+0100"],
        *["1711029900", "1711029900.0", "1711029900000", "1711029900000000000", "1.7110299E9"],
    ],
)
def test_a_time_with_a_zone_needs_no_option(cell: str) -> None:
    assert times(cell, zone=None).rows[0].time == MOMENT
    assert times(cell, zone="Asia/Tokyo").rows[0].time == MOMENT


@pytest.mark.parametrize(
    "cell",
    [
        *["2024-03-21 15:05", "2024/3/21 15:05:00", "21.03.2024, 15:05", "21/03/2024 15:05"],
        *["3/21/2024 3:05\u202fPM", "21-Mar-24 15:05", "March 21st, 2024 at 3:05 p.m."],
        *["20240321150500", "2024-03-21 15:05 CET"],
    ],
)
def test_a_time_without_a_zone_needs_timezone(cell: str) -> None:
    with pytest.raises(UnreadableFile, match=r"line 2: .*--timezone"):
        times(cell, zone=None)
    assert times(cell, zone="europe/berlin").rows[0].time == MOMENT


def test_the_time_column_stays_in_the_data_as_it_was_read() -> None:
    assert [row["t"] for row in times("21 Mar 2024", "1711029900").data] == [
        "21 Mar 2024",
        "1711029900",
    ]


def test_a_date_and_a_clock_can_be_two_columns() -> None:
    content = "Date,Time\n2024/03/21,14:05\n"
    assert read(content, time="date,time", timezone=UTC).rows[0].time == MOMENT
    with pytest.raises(UnreadableFile, match="--time date,time"):
        read(content, time="time", timezone=UTC)


def test_one_day_above_twelve_settles_the_order_for_the_file() -> None:
    assert times("01/02/2024", "13/02/2024").rows[0].time.month == 2
    assert times("01/02/2024", "01/13/2024").rows[0].time.month == 1


def test_the_order_is_never_swapped_for_one_row() -> None:
    reading = times("13/02/2024", "02/13/2024", time_format="day-first")
    assert reading.bad_lines == [3]


@pytest.mark.parametrize(
    ("cell", "time_format", "expected"),
    [
        ("01/02/2024", "day-first", "2024-02-01"),
        ("01/02/2024", "month-first", "2024-01-02"),
        ("21/03/24", "day-first", "2024-03-21"),
        ("24-03-21", "%y-%m-%d", "2024-03-21"),
        ("45372.5868055556", "spreadsheet", "2024-03-21 14:05"),
        ("86400", "seconds", "1970-01-02"),
        ("86400000", "milliseconds", "1970-01-02"),
        ("202403211405", "%Y%m%d%H%M", "2024-03-21 14:05"),
    ],
)
def test_an_ambiguous_time_asks_for_its_format(cell: str, time_format: str, expected: str) -> None:
    with pytest.raises(UnreadableFile, match="--time-format"):
        times(cell)
    moment = datetime.fromisoformat(expected).replace(tzinfo=UTC)
    assert times(cell, time_format=time_format).rows[0].time == moment


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("2024-10-27 02:30", "came twice"),
        ("2024-03-31 02:30", "was skipped"),
        ("2024-03-21 10:00 EST", "is in EST"),
        ("2024-02-30 10:00", "not a real date"),
        ("2024-03-21+01:00", "known form"),
        ("March 2024", "known form"),
        ("soon", "known form"),
        ("", "blank"),
    ],
)
def test_a_time_that_would_be_a_guess_is_a_bad_row(cell: str, cause: str) -> None:
    reading = times("2024-01-01", cell, "2024-01-02", zone="Europe/Berlin")
    assert (len(reading.rows), reading.bad_lines) == (2, [3])
    assert cause in reading.bad[0].cause


def test_an_abbreviation_settles_an_hour_that_came_twice() -> None:
    reading = times("2024-10-27 02:30 CEST", "2024-10-27 02:30 CET", zone="Europe/Berlin")
    assert [row.time.astimezone(UTC).hour for row in reading.rows] == [0, 1]


@pytest.mark.parametrize("name", ["Mars/Olympus", "Europe", "../x", "", "+25:00"])
def test_an_unknown_zone_is_refused(name: str) -> None:
    with pytest.raises(InvalidArgument, match="no time zone"):
        parse_zone(name)


@pytest.mark.parametrize("time_format", ["dayfirst", "%H:%M", "%Q", "%Y%Y"])
def test_a_format_that_cannot_give_a_date_is_refused(time_format: str) -> None:
    with pytest.raises(InvalidArgument, match="day-first"):
        check_time_format(time_format)


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d %B %Y %H:%M:%S", "%a %b %d %X %Y"],
)
def test_random_times_survive_common_spellings(spelling: str) -> None:
    chance = random.Random(4)
    moments = [MOMENT + timedelta(seconds=chance.randint(-(10**9), 10**9)) for _ in range(300)]
    assert [row.time for row in times(*(m.strftime(spelling) for m in moments)).rows] == moments
