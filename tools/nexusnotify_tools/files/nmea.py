"""Reads an NMEA 0183 log. The RMC and GGA sentences of one moment make one position."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from nexusnotify.limits import quoted
from nexusnotify_tools.files.lines import Block, Line, lines_of
from nexusnotify_tools.files.model import MAX_HELD_POINTS, BadRow, Record, UnreadableFile, Warn

# Loggers put their own time or a tag block before a sentence, or after its checksum.
_SENTENCE = re.compile(r"[$!](?:[A-Z]{2}([A-Z]{3})|P[A-Z0-9]{3,8}),[^$*]*(\*[0-9A-F]{2})?", re.I)
_MEASURES = {
    "spd": "speed_knots",
    "cog": "course",
    "alt": "ele",
    "quality": "quality",
    "numSV": "satellites",
    "HDOP": "hdop",
}


@dataclass
class _Moment:
    """What the sentences with one time of day say."""

    line: int
    clock: time
    day: date | None = None
    place: tuple[float, float] | None = None
    no_fix: bool = False
    measures: dict[str, Any] = field(default_factory=dict)


def is_nmea(sample: Sequence[Line | BadRow]) -> bool:
    """A table that has sentences in one of its columns starts with a header, and is not a log."""
    texts = [item[1].strip() for item in sample[:200] if not isinstance(item, BadRow)]
    found = [_SENTENCE.search(text) for text in texts if text and not text.startswith("#")]
    sentences = [match for match in found if match and (match[2] or match[0].count(",") > 5)]
    if len(sentences) * 2 < len(found) or not sentences:
        return False
    return bool(found[0]) or any(match.start() == 0 for match in sentences)


def read_nmea(
    sample: Sequence[Line | BadRow], blocks: Iterable[Block | BadRow], key: str | None, warn: Warn
) -> Iterator[Record | BadRow | None]:
    """The positions of `blocks`, which start with `sample`, and None before each wait."""
    lines = (line for block in blocks for line in (*lines_of(block), None))
    found = [match for item in sample if (match := _SENTENCE.search(item[1]))]
    has_checksums = sum(bool(match[2]) for match in found) * 2 >= len(found)
    positions = no_fix = 0
    for item in _dated(_moments(lines, has_checksums, warn)):
        if item is None or isinstance(item, BadRow):
            yield item
        elif item.no_fix:
            no_fix += 1
        elif item.place and item.day:
            positions += 1
            when = datetime.combine(item.day, item.clock).isoformat() + "Z"
            data = {"time": when, **dict.fromkeys(_MEASURES.values()), **item.measures}
            height = () if data["ele"] is None else (data["ele"],)
            yield Record(item.line, data, data, "", (*item.place, *height), key, when)
    if no_fix:
        warn(f"the receiver had no fix at {no_fix:,} of its times, which are skipped")
    elif not positions:
        raise UnreadableFile(
            "this NMEA log has no position in a sound RMC or GGA sentence; decode AIS and other "
            "sentences first, as with gpsdecode"
        )


def _moments(
    lines: Iterable[Line | BadRow | None], has_checksums: bool, warn: Warn
) -> Iterator[_Moment | BadRow | None]:
    moment = None
    has_begun = has_warned = False
    for item in lines:
        if item is None or isinstance(item, BadRow):
            yield item
            continue
        number, text = item[0], item[1].strip()
        matches = list(_SENTENCE.finditer(text))  # a lost line end joins two
        if text and not matches and not text.startswith("#"):
            if has_begun:
                yield BadRow(number, f"{quoted(text)} is not an NMEA sentence")
            elif not has_warned:
                has_warned = True
                warn("the lines above the first NMEA sentence are skipped")
        for match in matches:
            has_begun = True
            if (match[1] or "").upper() not in ("RMC", "GGA", "ZDA"):
                continue
            try:
                said = _read_sentence(number, match, has_checksums)
            except ValueError as error:
                yield BadRow(number, f"the NMEA sentence {error}")
                continue
            if said and moment and said.clock == moment.clock and _same_day(said, moment):
                moment.day, moment.place = moment.day or said.day, moment.place or said.place
                moment.no_fix |= said.no_fix
                moment.measures |= said.measures
            elif said:
                if moment:
                    yield moment
                moment = said
    if moment:
        yield moment


def _same_day(one: _Moment, other: _Moment) -> bool:
    return not one.day or not other.day or one.day == other.day


def _read_sentence(line: int, match: re.Match[str], has_checksums: bool) -> _Moment | None:
    """None if the receiver does not know the time yet. Raises ValueError."""
    from pynmeagps import NMEAParseError, NMEAReader, NMEATypeError

    if has_checksums and not match[2]:
        raise ValueError("has no checksum, though the others do; it may be cut short")
    text = match[0] if match[2] else f"{match[0].strip()}*00"
    try:
        parsed = NMEAReader.parse(text.encode(), validate=int(bool(match[2])))
    except (NMEAParseError, NMEATypeError) as error:
        raise ValueError(f"is damaged ({error})") from None
    if parsed is None:
        raise ValueError(f"{quoted(match[0])} cannot be read")
    fields = {name: value for name, value in vars(parsed).items() if value != ""}
    is_clock = match[1].upper() == "ZDA"
    # A receiver with no fix repeats its last position, and may not know the date.
    no_fix = fields.get("status") == "V" or fields.get("posMode") == "N"
    no_fix |= fields.get("quality") == 0
    if "time" not in fields:
        if is_clock or no_fix or "lat" not in fields:
            return None
        raise ValueError("has no valid time")
    moment = _Moment(line, fields["time"], no_fix=no_fix)
    if is_clock:
        if {"year", "month", "day"} <= fields.keys():
            try:
                moment.day = date(fields["year"], fields["month"], fields["day"])
            except (ValueError, OverflowError):
                raise ValueError("has no valid date") from None
    elif not no_fix:
        sides = fields.get("NS") in ("N", "S") and fields.get("EW") in ("E", "W")
        if not (sides and "lon" in fields and "lat" in fields):
            raise ValueError("has no valid position")
        if match[1].upper() == "RMC" and "date" not in fields:
            raise ValueError("has no valid date")
        moment.day, moment.place = fields.get("date"), (fields["lon"], fields["lat"])
        moment.measures = {ours: fields[its] for its, ours in _MEASURES.items() if its in fields}
    return moment


def _dated(items: Iterable[_Moment | BadRow | None]) -> Iterator[_Moment | BadRow | None]:
    """GGA has no date, so it takes that of its neighbour, also across midnight."""
    held: list[_Moment | BadRow] = []
    last = None
    for item in items:
        if last:
            if isinstance(item, _Moment):
                last = _date_by(item, last)
            yield item
            continue
        if item is None:
            yield item
            continue
        held.append(item)
        if isinstance(item, _Moment) and item.day:
            last = following = item
            for earlier in reversed(held):
                if isinstance(earlier, _Moment):
                    following = _date_by(earlier, following)
            yield from held
            held = []
        elif len(held) > MAX_HELD_POINTS:
            if any(isinstance(one, _Moment) and one.place for one in held):
                break
            yield from held
            held = []
    if any(isinstance(item, _Moment) and item.place and not item.no_fix for item in held):
        raise UnreadableFile(
            f"this NMEA log has no date within its first {MAX_HELD_POINTS:,} positions, since "
            "GGA gives only the time of day; record RMC or ZDA sentences too"
        )
    yield from held


def _date_by(moment: _Moment, neighbour: _Moment) -> _Moment:
    """Give a moment the date that puts it nearest its neighbour. Returns the one to go on from."""
    if moment.day:
        return moment
    if moment.no_fix or not neighbour.day:  # its clock may not be set
        return neighbour
    apart = datetime.combine(neighbour.day, neighbour.clock, UTC) - datetime.combine(
        neighbour.day, moment.clock, UTC
    )
    moment.day = neighbour.day + timedelta(days=round(apart / timedelta(days=1)))
    return moment
