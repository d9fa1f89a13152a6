"""Joins the readers: from a stream of any supported format to rows that are ready to publish."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain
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
from nexusnotify_tools.files.lines import Block, Line, Lines, as_blocks, lines_of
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
from nexusnotify_tools.files.places import PointColumns, check_point, checked_place
from nexusnotify_tools.files.records import Batch, Records, grouped, rows_of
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
        return chain.from_iterable(map(rows_of, self.batches()))

    def batches(self) -> Iterator[Batch]:
        """The rows, as many at a time as have arrived together."""
        if located := self._located_records():
            first, batches = _look_ahead(grouped(located), lambda count, _: count >= SAMPLE_LINES)
        else:
            first, batches = self._plain_records()
        if not first:
            self._warn("there are no rows")
        sample = [item for item in first if isinstance(item, Record)]
        rows = map(RowMaker(self._template, self._options, sample, self._warn).make, batches)
        del first, sample
        yield from with_times(rows, self._warn) if self._is_gpx else rows

    def _located_records(self) -> Iterator[Record | BadRow | None] | None:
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

    def _plain_records(self) -> tuple[list[Record | BadRow], Iterator[Records | BadRow]]:
        """The records of the first lines, and all the batches."""
        sample, rest = _take_sample(self._lines.blocks())
        batches = self._records(sample, rest) if sample else iter(())
        return _look_ahead(batches, lambda _, line: line >= sample[-1][0])

    def _records(
        self, sample: list[Line | BadRow], rest: Iterable[Block | BadRow]
    ) -> Iterator[Records | BadRow]:
        options = self._options
        if not (options.columns or options.delimiter):
            blocks = chain(as_blocks(sample), rest)
            if is_json_lines(self._name, sample):
                self._refuse_options("JSON", has_locations=False)
                return read_json_lines(blocks)
            if is_nmea(sample):
                self._refuse_options("NMEA", has_locations=True)
                return grouped(read_nmea(sample, blocks, self._file_as_key(), self._warn))
        return read_table(self._name, self._lines, sample, rest, options, self._survey, self._warn)


def _take_sample(
    blocks: Iterator[Block | BadRow],
) -> tuple[list[Line | BadRow], Iterator[Block | BadRow]]:
    """The first lines, and the rest."""
    sample: list[Line | BadRow] = []
    size = 0
    for block in blocks:
        lines = iter(lines_of(block))
        for item in lines:
            if sample or item[1].strip():
                sample.append(item)
                size += len(item[1])
            if len(sample) >= SAMPLE_LINES or size >= SAMPLE_CHARS:
                return sample, chain(as_blocks(lines), blocks)
    return sample, blocks


def _look_ahead(
    batches: Iterator[Records | BadRow], is_enough: Callable[[int, int], bool]
) -> tuple[list[Record | BadRow], Iterator[Records | BadRow]]:
    """The first records, until their count and last line are enough, and all the batches."""
    taken = []
    first = []
    for batch in batches:
        if isinstance(batch, BadRow) or batch.lines:
            taken.append(batch)
        for record in [batch] if isinstance(batch, BadRow) else batch:
            first.append(record)
            if is_enough(len(first), record.line):
                return first, chain(iter(taken), batches)
    return first, iter(taken)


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
        if options.time:
            records = Records.of(sample)
            texts = enumerate(self._time_texts(records))
            times = {sample[at].line: text for at, text in texts if at not in records.faults}
        zone = options.timezone if options.time else UTC  # as GPX defines its own times
        self._times = TimeReader(times.values(), zone, options.time_format)
        self._refuse_unsettled(times)
        self._refuse_misplaced(sample)

    def make(self, records: Records | BadRow) -> Batch:
        if isinstance(records, BadRow):
            return [records]
        keys, times = self._keys(records), self._read_times(records)
        events, locations = self._template.fill(records), self._locations(records)
        if self._warn_of_no_fix:
            self._note_no_fix(records, locations, self._warn_of_no_fix)
        records.keys, records.locations = keys, locations
        return list(records.rows(events, times, bool(self._point and not self._crs)))

    def _keys(self, records: Records) -> Sequence[str | None]:
        if not self._key:
            if not any(records.keys):
                return [None] * len(records.keys)
            return [normalize("NFC", key) if key else None for key in records.keys]
        keys = self._key.texts(records)
        return keys if all(keys) else [key or None for key in keys]

    def _read_times(self, records: Records) -> Sequence[datetime | None]:
        texts: Sequence[Any] = self._time_texts(records) if self._time_columns else records.times
        if not any(texts):
            return [None] * len(texts)
        return (all(texts) and self._times.read_iso(texts)) or records.each(self._time, texts)

    def _time(self, text: str | None) -> datetime | None:
        try:
            return self._times.read(text) if text else None
        except ValueError as error:
            raise ValueError(f"the time {quoted(text)} {error}") from None

    def _locations(self, records: Records) -> Sequence[Any]:
        if self._point:
            return self._point.read(records)
        places = records.locations
        return records.each(self._checked, places) if any(places) else places

    def _checked(self, place: Any) -> Any:
        if isinstance(place, dict):
            return None if is_empty(place) else checked_place(place, self._crs, "geometry")
        if place is not None:
            check_point(place, self._crs)
        return place

    def _note_no_fix(self, records: Records, places: Sequence[Any], warn: Warn) -> None:
        if not any(places) or (self._point and (0.0, 0.0) not in places):
            return
        for index, place in enumerate(places):
            if place and _is_no_fix(place) and index not in records.faults:
                warn(
                    f"line {records.lines[index]} is at 0,0, which trackers write when they have "
                    "no fix; such rows are sent as they are, and detectors skip them"
                )
                self._warn_of_no_fix = None
                return

    def _refuse_misplaced(self, sample: Sequence[Record]) -> None:
        """Swapped or projected coordinates are one fault of the file, not one in each row."""
        failed = []
        no_fix = 0
        for record in sample:
            if not (self._point or record.location):
                continue
            records = Records.of([record])
            [place] = self._locations(records)
            if records.faults:
                failed.append(f"line {record.line}: {in_part(record.part, records.faults[0])}")
            elif _is_no_fix(place):
                no_fix += 1
            elif place:
                return
        if len(failed) > 1 and len(failed) * 2 > len(sample) - no_fix:
            raise UnreadableFile(failed[0])

    def _time_texts(self, records: Records) -> Sequence[str]:
        parts = [
            column.filled(list(map(str.strip, column.texts(records))), records, "--time")
            for column in self._time_columns
        ]
        return list(map(" ".join, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]

    def _refuse_unsettled(self, times: Mapping[int, str]) -> None:
        """Stop if an option is missing for most rows, so that the second try repeats nothing."""
        if self._times.read_iso(list(times.values())):
            return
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
