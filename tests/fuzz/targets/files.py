"""The readers of CSV, JSON Lines, GeoJSON, GPX, NMEA and the settings file."""

import gzip
import json
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

from nexusnotify.errors import InvalidArgument
from nexusnotify.events import normal_event
from nexusnotify.wire import values
from nexusnotify_tools.files import UnreadableFile, read_geojson
from nexusnotify_tools.settings.config_file import read_config
from tests.files.reading import read
from tests.fuzz.mutation import UNREADABLE, unpack
from tests.fuzz.samples import SQUARE
from tests.fuzz.target import encoded

_ENCODE = values.encode
_COLUMNS = {"key": "id", "time": "at", "lon": "lon", "lat": "lat"}
_TABLE = 'id,at,lon,lat,note\n7,2024-03-21T14:05:00Z,-97.75,30.2,"a, ""b""\nc"\n8,1711029900,1,2,\n'
_TABLES = (
    _TABLE,
    "sep=;\r\nid;at;lon;lat;kg\r\n7;21.03.2024 14:05;97,75W;30,2;1.234,5\r\n",
    "Export\n\nid\tat\tlon\tlat\n7\tMarch 21, 2024 2:05 PM\t97°45'00\"W\tN 30°\n",
    '{"id": 7, "at": "2024-03-21 14:05+01:00", "lon": 1.5, "lat": 2, "more": [1e3, null]}\n' * 2,
)
_FEATURE = {"type": "Feature", "id": 1, "properties": {"name": "yard"}, "geometry": SQUARE}
_COLLECTION = {"type": "FeatureCollection", "bbox": [0, 0, 4, 4], "features": [_FEATURE] * 2}
_DOCUMENTS = (json.dumps(_COLLECTION, indent=1), f"\x1e{json.dumps(_FEATURE)}\n" * 2)
_GPX = """<?xml version="1.0" encoding="UTF-8"?>
<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1">
<wpt lat="1" lon="2"><name>A</name></wpt>
<trk><name>lake</name><trkseg><trkpt lat="30.2" lon="-97.7"><ele>150.5</ele>
<time>2024-03-21T14:05:00Z</time><extensions><hr>90</hr></extensions></trkpt></trkseg></trk>
<rte><rtept lat="3" lon="4"/></rte></gpx>"""
_NMEA = (  # with no checksums, which would turn every change away
    "$GPZDA,235958,31,12,2024,00,00\n$GPGGA,235959,3354.0,S,07036.0,W,1,08,0.9,545.4,M,46.9,M,,\n"
    "$GNRMC,000001.5,A,3354.0,S,07036.0,W,1.5,90.0,010125,,\n"
)
_SETTINGS = 'cluster = "depot"\njoin = ["memory://a"] # seeds\nlease = 15s\n[more]\nmdns = False\n'


def check_rows(data, event="e", **options):
    try:
        reading = read(data, event, **options)
    except UnreadableFile:
        return False
    for row in reading.rows:
        with suppress(InvalidArgument):  # `pub` reports it as a bad row
            normal_event(row.event)
            assert repr(values.decode(_ENCODE(row.data))) == repr(row.data)  # NaN is allowed
        assert row.time is None or row.time.utcoffset() is not None
    return bool(reading.rows) and not reading.bad


def check_structure(data):
    """GeoJSON that stays valid JSON."""
    try:
        text = json.dumps(unpack(data)).encode()
    except (*UNREADABLE, RecursionError):
        return False
    return check_rows(text) & _check_path(read_geojson, text)


def _check_path(reader, data):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        try:
            return bool(reader(file.name))
        except InvalidArgument:
            return False


def tables():
    return [*encoded(*_TABLES)(), gzip.compress(_TABLE.encode(), mtime=0), _TABLE.encode("utf-16")]


CHECKS = [
    (partial(check_rows, event="e/{id}", timezone=ZoneInfo("Europe/Berlin"), **_COLUMNS), tables),
    (check_rows, encoded(*_TABLES, *_DOCUMENTS, _GPX, _NMEA)),
    (check_structure, lambda: [_ENCODE(_COLLECTION)]),
    (partial(_check_path, read_geojson), encoded(*_DOCUMENTS)),
    (partial(_check_path, lambda path: list(read_config(path))), encoded(_SETTINGS)),
]
