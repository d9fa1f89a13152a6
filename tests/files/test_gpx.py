import gzip
from datetime import UTC, datetime

import pytest

from nexusnotify_tools.files import UnreadableFile, untimed
from tests.files.reading import read

GPX = """<?xml version="1.0" encoding="UTF-8"?>
<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1" xmlns:g="urn:garmin">
<metadata><name>not a key</name></metadata>
<wpt lat="1" lon="2"><name>001</name><link href="page"><text>x</text></link></wpt>
<rte><rtept lat="3" lon="4"/></rte>
<trk><name>Süd</name><trkseg/><trkseg>
<trkpt lat="5" lon="6"><ele>7</ele><time>2024-03-21T14:05:00</time><!-- remark -->
<extensions><g:Point><g:speed>2.5</g:speed><g:hr>120</g:hr></g:Point></extensions></trkpt>
</trkseg></trk>
<trk><trkseg><trkpt lat="8" lon="9"><speed>1</speed></trkpt></trkseg></trk>
</gpx>
"""
SPELLINGS: dict[str, str | bytes] = {
    "plain": GPX,
    "1.0": GPX.replace("1/1", "1/0"),
    "no namespace": GPX.replace("xmlns=", "creator="),
    "one line": GPX.replace("\n", ""),
    "blank line first": "\n" + GPX,
    "marked": GPX.encode("utf-8-sig"),
    "saved again as utf-16": GPX.encode("utf-16"),
    "saved again as utf-8": GPX.replace("UTF-8", "UTF-16"),
    "latin-1": GPX.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    "gzip": gzip.compress(GPX.encode()),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_waypoints_routes_and_tracks(spelling: str) -> None:
    reading = read(SPELLINGS[spelling])
    assert (reading.bad, len(reading.notes)) == ([], 1)
    assert [(row.key, row.location) for row in reading.rows] == [
        ("001", (2, 1)),
        ("rows:route-1", (4, 3)),
        ("Süd", (6, 5, 7)),
        ("rows:track-2", (9, 8)),
    ]
    assert {row.time for row in reading.rows} == {datetime(2024, 3, 21, 14, 5, tzinfo=UTC)}
    assert reading.data[0] == {"kind": "waypoint", "track": None, "name": "001", "link": "page"}
    assert reading.data[2] == {
        "kind": "track",
        "track": "Süd",
        "segment": 2,
        "time": "2024-03-21T14:05:00",
        "ele": 7,
        "speed": 2.5,
        "hr": 120,
    }
    assert reading.data[3]["speed"] == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('lat="5"', 'lat="95"', "swapped"),
        ('lat="5"', "", "no attribute 'lat'"),
        ("<ele>7", "<ele>high", "<ele> is 'high'"),
        ("2024-03-21", "2024-02-31", "not a real date"),
    ],
)
def test_a_bad_point_is_named_and_the_rest_still_go(old: str, new: str, cause: str) -> None:
    reading = read(GPX.replace(old, new))
    assert (len(reading.rows), reading.bad_lines) == (3, [7])
    assert reading.bad[0].cause.startswith("trkpt 1: ")
    assert cause in reading.bad[0].cause


def test_a_recording_that_was_cut_short_gives_what_it_has() -> None:
    reading = read(GPX[: GPX.index("<speed>")])
    assert (len(reading.rows), reading.bad_lines) == (3, [10])


def test_a_prefix_that_was_never_declared_loses_no_point() -> None:
    text = GPX.replace(' xmlns:g="urn:garmin"', "").replace("</trk>", "</trk>" + " " * 9000)
    reading = read(text)
    assert (len(reading.rows), reading.data[2]["hr"], reading.bad) == (4, 120, [])


def test_bytes_of_another_encoding_name_the_remedy() -> None:
    [bad] = read(GPX.encode("cp1252")).bad
    assert (bad.line, "--encoding" in bad.cause) == (6, True)
    assert read(GPX.encode("cp1252"), encoding="cp1252").rows[2].key == "Süd"


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (GPX.replace("<gpx", '<!-- <gpx> --><!DOCTYPE gpx [<!ENTITY a "b">]><gpx'), {}, "DOCTYPE"),
        ("<kml></kml>", {}, "<kml>"),
        (GPX, {"crs": "floor"}, "leave out --crs"),
        (GPX, {"lon": "x", "lat": "y"}, "leave out --lon"),
    ],
    ids=["doctype", "kml", "crs", "columns"],
)
def test_what_is_refused_whole(content: str, options: dict[str, str], cause: str) -> None:
    with pytest.raises(UnreadableFile, match=cause):
        read(content, **options)


def test_a_declared_encoding_cannot_hide_a_doctype() -> None:
    hidden = '<!-- +AC0ALQA+ADw-!DOCTYPE gpx [+ADw-!ENTITY a "b">]>+ADw-!+AC0ALQ- -->'
    text = GPX.replace('UTF-8"?>', f'UTF-7"?>{hidden}')
    with pytest.raises(UnreadableFile, match="DOCTYPE is not read"):
        read(text.replace("ü", "u"))


def test_text_after_the_end_is_reported() -> None:
    reading = read(GPX + GPX)
    assert (len(reading.rows), reading.bad_lines) == (4, [12])


def test_a_key_is_the_same_however_its_accents_are_stored() -> None:
    assert read(GPX.replace("ü", "u\u0308")).rows[2].key == "Süd"


def track(*minutes: int | None) -> str:
    times = ["" if n is None else f"<time>2024-05-04T10:{n:02}:00Z</time>" for n in minutes]
    points = "".join(f'<trkpt lat="1" lon="2">{time}</trkpt>' for time in times)
    return f"<trk><trkseg>{points}</trkseg></trk>"


def test_points_with_no_time_take_it_from_their_own_track() -> None:
    waypoint = '<wpt lat="1" lon="2"/>'
    reading = read(f"<gpx>{waypoint}{track(1, None, None, 4, None)}{track(None, 30)}</gpx>")
    assert [row.time.minute for row in reading.rows] == [1, 1, 2, 3, 4, 4, 30, 30]
    assert sum("time" in data for data in reading.data) == 3
    assert reading.notes == ["5 of the points have no time, and take it from their neighbours"]


def test_a_file_with_no_times_is_given_none() -> None:
    reading = read(f"<gpx>{track(None, None)}</gpx>")
    assert ([row.time for row in reading.rows], reading.notes) == ([None, None], [])


def test_only_so_many_points_wait_for_a_time(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(untimed, "MAX_HELD_POINTS", 2)
    reading = read(f"<gpx>{track(None, None, None, 5, None, None, None)}</gpx>")
    assert [row.time and row.time.minute for row in reading.rows] == [None] * 3 + [5] * 4
    assert "the first 3 points" in reading.notes[0]


def test_nameless_tracks_of_different_files_are_different_objects() -> None:
    names = ("ada/day.gpx", "./tom/day.gpx", "<stdin>")
    keys = [read(f"<gpx>{track(1)}</gpx>", name=name).rows[0].key for name in names]
    assert keys == ["ada/day.gpx:track-1", "tom/day.gpx:track-1", "track-1"]


@pytest.mark.parametrize("around", ["<extensions>{}</extensions>", "{}"], ids=["1.1", "1.0"])
def test_extensions_are_not_core_fields(around: str) -> None:
    inside = "<x:time>12</x:time><x:ele>high</x:ele><x:name>a</x:name><x:speed>slow</x:speed>"
    point = f'<wpt lat="1" lon="2">{around.format(inside + "<x:wpt/>")}</wpt>'
    reading = read(f'<gpx xmlns:x="urn:x">{point}</gpx>')
    [row] = reading.rows
    assert (row.key, row.time, row.location, reading.bad) == (None, None, (2, 1), [])
    assert row.data == {
        "kind": "waypoint",
        "track": None,
        "speed": "slow",
        "extension_time": "12",
        "extension_ele": "high",
        "extension_name": "a",
    }
