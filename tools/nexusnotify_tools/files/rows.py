"""Joins the readers: from a stream of any supported format to rows that are ready to publish."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC
from itertools import chain, islice
from pathlib import PurePath
from typing import Any
from unicodedata import normalize

from nexusnotify.geo.drawings import is_empty
from nexusnotify.geo.geometry import normal_crs
from nexusnotify.limits import MAX_KEY_BYTES, quoted
from nexusnotify_tools.files.cells import Survey
from nexusnotify_tools.files.columns import Column, EventTemplate
from nexusnotify_tools.files.geojson import is_geojson, read_features
from nexusnotify_tools.files.gpx import is_gpx, read_gpx
from nexusnotify_tools.files.jsonlines import is_json_lines, read_json_lines
from nexusnotify_tools.files.lines import Line, Lines
from nexusnotify_tools.files.model import (
    SAMPLE_CHARS,
    SAMPLE_LINES,
    Ambiguous,
    BadRow,
    ReadOptions,
    Record,
    Row,
    UnreadableFile,
    Warn,
    in_part,
)
from nexusnotify_tools.files.nmea import is_nmea, read_nmea
from nexusnotify_tools.files.places import PointColumns, checked_place
from nexusnotify_tools.files.table import read_table
from nexusnotify_tools.files.times import TimeReader
from nexusnotify_tools.files.untimed import with_times

STDIN_NAME = "<stdin>"


class RowReader:
    """The rows of one file, in order and in bounded memory. Iterate over it once.

    What is wrong with the whole file, as far as its first lines show, raises UnreadableFile
    before any row is given. What is wrong with one row gives a BadRow in its place. `warn` is
    told of each choice that the user might not expect. Files that share `survey` agree on which
    of their columns hold text.
    """

    def __init__(
        self,
        stream: io.BufferedIOBase,
        name: str,
        event: str,
        options: ReadOptions,
        warn: Warn,
        survey: Survey | None = None,
    ) -> None:
        self._name = name
        self._template = EventTemplate(event)
        self._options = options
        self._warn = warn
        self._survey = survey or Survey()
        self._is_gpx = False
        self._lines = Lines(stream, options.encoding, warn)

    def position_of(self, line: int) -> int:
        """Roughly how many bytes of the stream lead up to a line, for showing progress."""
        return self._lines.position_of(line)

    def __iter__(self) -> Iterator[Row | BadRow]:
        if records := self._located_records():
            first = list(islice(records, SAMPLE_LINES))
        else:
            first, records = self._plain_records()
        if not first:
            self._warn("there are no rows")
        sample = [item for item in first if isinstance(item, Record)]
        maker = RowMaker(self._template, self._options, sample, self._warn)
        rows = maker.make_all(chain(first, records))
        yield from with_times(rows, self._warn) if self._is_gpx else rows

    def _located_records(self) -> Iterator[Record | BadRow] | None:
        """The records of GPX or GeoJSON. None for any other format."""
        options = self._options
        if options.columns or options.delimiter:
            return None
        start = self._lines.start()
        if is_gpx(start):
            self._refuse_options("GPX", has_locations=True)
            self._is_gpx = True
            return read_gpx(self._lines, start, self._file_as_key(), self._warn)
        if is_geojson(self._name, start):
            self._refuse_options("GeoJSON", has_locations=True)
            return read_features(self._lines, options.crs)
        return None

    def _refuse_options(self, kind: str, has_locations: bool) -> None:
        options = self._options
        if kind in ("GPX", "NMEA") and normal_crs(options.crs) is not None:
            raise UnreadableFile(f"{kind} is in longitude and latitude; leave out --crs")
        if has_locations and options.lon:
            raise UnreadableFile(f"{kind} has locations; leave out --lon and --lat")
        if options.text or options.number:
            raise UnreadableFile(f"{kind} has types of its own; leave out --text and --number")

    def _file_as_key(self) -> str | None:
        """The file as it was named, or the end of that if it is too long for a key."""
        if self._name == STDIN_NAME:
            return None
        path = PurePath(self._name).as_posix().encode(errors="replace")
        return path[-MAX_KEY_BYTES // 2 :].decode(errors="ignore")

    def _plain_records(self) -> tuple[list[Record | BadRow], Iterator[Record | BadRow]]:
        """The records of the first lines, and the rest."""
        lines = iter(self._lines)
        sample = _take_sample(lines)
        records = self._records(sample, lines) if sample else iter(())
        first: list[Record | BadRow] = []
        for record in records:
            first.append(record)
            if record.line >= sample[-1][0]:
                break
        return first, records

    def _records(
        self, sample: list[Line | BadRow], rest: Iterable[Line | BadRow]
    ) -> Iterator[Record | BadRow]:
        options = self._options
        if not (options.columns or options.delimiter):
            if is_json_lines(self._name, sample):
                self._refuse_options("JSON", has_locations=False)
                return read_json_lines(chain(sample, rest))
            if is_nmea(sample):
                self._refuse_options("NMEA", has_locations=True)
                return read_nmea(sample, chain(sample, rest), self._file_as_key(), self._warn)
        return read_table(self._name, self._lines, sample, rest, options, self._survey, self._warn)


def _take_sample(lines: Iterator[Line | BadRow]) -> list[Line | BadRow]:
    sample: list[Line | BadRow] = []
    size = 0
    for item in lines:
        if sample or item[1].strip():
            sample.append(item)
            size += len(item[1])
        if len(sample) >= SAMPLE_LINES or size >= SAMPLE_CHARS:
            break
    return sample


def _is_no_fix(place: Any) -> bool:
    if isinstance(place, dict):
        place = place["coordinates"] if place["type"] == "Point" else None
    return bool(place) and place[0] == place[1] == 0


class RowMaker:
    """Takes the event, key, time and location from each record's cells."""

    def __init__(
        self, template: EventTemplate, options: ReadOptions, sample: Sequence[Record], warn: Warn
    ) -> None:
        names = dict.fromkeys(name for record in sample for name in record.cells)
        self._template = template
        self._key = Column(options.key) if options.key else None
        self._time_columns: list[Column] = []
        if options.time:
            is_one = Column(options.time).is_among(names)
            parts = [options.time] if is_one else options.time.split(",")
            self._time_columns = [Column(part) for part in parts]

        self._crs = options.crs
        self._warn_of_no_fix = warn if normal_crs(options.crs) is None else None
        self._point = None
        if options.lon and options.lat:
            self._point = PointColumns(options.lon, options.lat, options.crs, sample, warn)

        point_columns = self._point.columns if self._point else ()
        for column in (*template.columns, self._key, *self._time_columns, *point_columns):
            if column and sample:
                try:
                    column.spelling_in(names)
                except ValueError as error:
                    raise UnreadableFile(str(error)) from None

        times = {}
        for record in sample if options.time else ():
            with suppress(ValueError):  # reported when the row's turn comes
                times[record.line] = self._time_text(record.cells)
        zone = options.timezone if options.time else UTC  # as GPX defines its own times
        self._times = TimeReader(times.values(), zone, options.time_format)
        self._refuse_unsettled(times)
        self._refuse_misplaced(sample)

    def make_all(self, records: Iterable[Record | BadRow]) -> Iterator[Row | BadRow]:
        for record in records:
            if isinstance(record, BadRow):
                yield record
                continue
            try:
                yield self._make(record)
            except ValueError as error:
                yield BadRow(record.line, in_part(record.part, error))

    def _make(self, record: Record) -> Row:
        """Raises ValueError with the cause."""
        cells = record.cells
        key = self._key.text(cells) if self._key else normalize("NFC", record.key or "")
        time = None
        if text := self._time_text(cells) if self._time_columns else record.time:
            try:
                time = self._times.read(text)
            except ValueError as error:
                raise ValueError(f"the time {quoted(text)} {error}") from None
        event, location = self._template.fill(cells), self._location(record)
        if location and self._warn_of_no_fix and _is_no_fix(location):
            self._warn_of_no_fix(
                f"line {record.line} is at 0,0, which trackers write when they have no fix; such "
                "rows are sent as they are, and detectors skip them"
            )
            self._warn_of_no_fix = None
        return Row(record.line, event, record.data, key or None, time, location, record.part)

    def _location(self, record: Record) -> Any:
        place = self._point.read(record) if self._point else record.location
        if isinstance(place, dict):
            return None if is_empty(place) else checked_place(place, self._crs, "geometry")
        if place is not None and not (abs(place[0]) <= 180 and abs(place[1]) <= 90):
            checked_place(place, self._crs, "the location")
        return place

    def _refuse_misplaced(self, sample: Sequence[Record]) -> None:
        """Swapped or projected coordinates are one fault of the file, not one in each row."""
        failed = []
        no_fix = 0
        for record in sample:
            try:
                if place := self._location(record):
                    if not _is_no_fix(place):
                        return
                    no_fix += 1
            except ValueError as error:
                failed.append(f"line {record.line}: {in_part(record.part, error)}")
        if len(failed) > 1 and len(failed) * 2 > len(sample) - no_fix:
            raise UnreadableFile(failed[0])

    def _time_text(self, cells: Mapping[str, Any]) -> str:
        texts = []
        for column in self._time_columns:
            texts.append(column.text(cells).strip())
            if not texts[-1]:
                raise ValueError(f"column {quoted(column.name)} is blank, but --time needs it")
        return " ".join(texts)

    def _refuse_unsettled(self, times: Mapping[int, str]) -> None:
        """Stop if an option is missing for most rows, so that the second try repeats nothing."""
        unsettled = []
        failed = []
        for line, text in times.items():
            try:
                self._times.read(text)
            except ValueError as error:
                failed.append(f"line {line}: the time {quoted(text)} {error}")
                if isinstance(error, Ambiguous):
                    unsettled.append(failed[-1])
        if len(unsettled) * 2 > len(times):
            raise UnreadableFile(unsettled[0])
        if len(failed) == len(times) > 1:
            raise UnreadableFile(failed[0])
