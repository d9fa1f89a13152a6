from datetime import UTC, datetime
from functools import reduce
from operator import xor

import pytest

from nexusnotify_tools.files import UnreadableFile
from tests.files.reading import read


def sentence(body: str) -> str:
    return f"${body}*{reduce(xor, body.encode()):02X}\n"


def rmc(clock: str, day: str = "311224", status: str = "A", side: str = "S") -> str:
    return sentence(f"GNRMC,{clock},{status},3354.000,{side},07036.000,W,1.5,90.0,{day},,")


def gga(clock: str, quality: int = 1) -> str:
    return sentence(f"GPGGA,{clock},3354.000,S,07036.000,W,{quality},08,0.9,545.4,M,46.9,M,,")


LOG = gga("120000.50") + sentence("GPGSV,1,1,01,07,79,048,42") + rmc("120000.50") + rmc("120001")


@pytest.mark.parametrize(
    "content",
    [
        LOG,
        LOG.replace("\n", "\r\n\r\n"),
        "Boat log\n" + LOG,
        "048,42*7A\n" + LOG,
        LOG.replace("$", "1735646400 $"),
        LOG.replace("$", "NMEA,$").replace("\n", ",1735646400\n"),
        LOG.replace("\n", "", 2),
        "".join(line[:-3] + "\n" for line in LOG.splitlines()),
    ],
    ids=["plain", "blank", "title", "mid-line", "stamped", "android", "joined", "no checksums"],
)
def test_the_sentences_of_one_moment_make_one_position(content: str) -> None:
    reading = read(content, name="boat.txt")
    first, second = reading.rows
    assert (first.key, first.location, reading.bad) == ("boat.txt", (-70.6, -33.9, 545.4), [])
    assert first.time == datetime(2024, 12, 31, 12, 0, 0, 500_000, UTC)
    assert first.data == {
        "time": "2024-12-31T12:00:00.500000Z",
        "speed_knots": 1.5,
        "course": 90,
        "ele": 545.4,
        "quality": 1,
        "satellites": 8,
        "hdop": 0.9,
    }
    assert (second.location, second.data["ele"]) == ((-70.6, -33.9), None)


@pytest.mark.parametrize(
    "content",
    [
        rmc("235959") + gga("000001"),
        gga("235959") + rmc("000001", "010125"),
        sentence("GPZDA,235958,31,12,2024,00,00") + gga("235959") + gga("000001"),
    ],
)
def test_the_date_turns_at_midnight(content: str) -> None:
    assert [f"{row.time:%F %T}" for row in read(content).rows] == [
        "2024-12-31 23:59:59",
        "2025-01-01 00:00:01",
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (rmc("120001").replace("3354", "3355"), "checksum"),
        (rmc("120001")[:30] + "\n", "cut short"),
        (rmc("120001", side=""), "no valid position"),
        (rmc("120001", "310224"), "no valid date"),
        (rmc("990001"), "no valid time"),
        ("noise\n", "not an NMEA sentence"),
    ],
)
def test_a_damaged_sentence_costs_only_itself(line: str, cause: str) -> None:
    reading = read(rmc("120000") + line + rmc("120002"))
    assert (len(reading.rows), reading.bad_lines) == (2, [2])
    assert cause in reading.bad[0].cause


def test_times_with_no_fix_are_skipped_and_counted() -> None:
    reading = read(rmc("000001", "060180", "V") + gga("115959", 0) + rmc("120000"))
    assert ([row.time.year for row in reading.rows], reading.bad) == ([2024], [])
    assert "no fix at 2 " in reading.notes[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gga("120000") + gga("120001"), "NMEA log has no date"),
        ("!AIVDM,1,1,,A,100000000000000000000000000,0*00\n", "NMEA log has no position"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused_by_name(content: str, cause: str) -> None:
    with pytest.raises(UnreadableFile, match=cause):
        read(content)


def test_a_table_with_sentences_in_a_column_is_a_table() -> None:
    raw = rmc("120000").strip()
    assert read(f"id;raw\n1;{raw}\n2;{raw}\n").data[0] == {"id": 1, "raw": raw}
