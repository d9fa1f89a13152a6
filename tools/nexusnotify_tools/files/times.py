"""Reads the cells of a time column.

General date parsers fill in what is missing and swap day and month when one order fails, row by
row. This one settles the order once for the file, and refuses what it would have to guess.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache

import msgspec

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted
from nexusnotify_tools.files.model import Ambiguous
from nexusnotify_tools.files.zones import fixed_zone, place

NAMED_FORMATS = ("day-first", "month-first", "seconds", "milliseconds", "spreadsheet")

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
_LIKELY_SECONDS = (10**8, 4_102_444_800)  # 1973 to 2100: narrow enough that units cannot overlap
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)

_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[-+]\d\d(?::?[0-5]\d)?)?)?"
    r"|\d{8}T\d{4}(?:\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d(?::?[0-5]\d)?)?",
    re.ASCII,
)
_SHAPES = str.maketrans("123456789", "000000000")
_ODD_OFFSET = re.compile(r"\n(?:(?<=[-+]\d\d:[6-9]\d\n)|(?<=[-+]\d\d[6-9]\d\n))")
_RFC_3339 = re.compile(r"0000-00-00T00:00:00(?:\.0{1,6})?(?:Z|[-+]00:00)")
_WITH_SLASHES = re.compile(r"0000/00/00(?: 00:00(?::00)?)?")
_DATES_REMEMBERED = 4096
_NUMBER = re.compile(r"-?\d{1,20}(?:[.,]\d{1,20})?(?:[eE]\+?\d\d?)?", re.ASCII)
_DIGITS_OF_A_DATE = re.compile(
    r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])([01]\d|2[0-3])?([0-5]\d)?([0-5]\d)?"
)
_CLOCK = re.compile(
    r"(?:(?<=\d)T|(?<=\d{4}):|\bat |(?<![\d:]))(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?(?![\d:])"
    r"\s*(?:(?P<half>[ap])\.?m\b\.?)?"
    r"\s*(?P<zone>(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?|Z\b|(?-i:[A-Z]{3,5})\b)?",
    re.IGNORECASE | re.ASCII,
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\b", re.IGNORECASE)
_DATE_PART = re.compile(r"(\d+)(?:st|nd|rd|th)?|([^\s,./\d-]+)")
_YEAR_LAST = re.compile(r"(?<![\d:])(\d\d?)([-/.])(\d\d?)\2\d{4}(?!\d)")
_UNKNOWN = "is not a date and time in a known form; describe it with --time-format"


def check_time_format(time_format: str) -> None:
    """Raise InvalidArgument unless it is a named format, or a `strptime` pattern with a year."""
    if time_format in NAMED_FORMATS:
        return
    example = datetime(2024, 12, 31, tzinfo=UTC)
    try:
        parsed = datetime.strptime(example.strftime(time_format), time_format)  # noqa: DTZ007
        if parsed.year == example.year:
            return
    except (ValueError, re.error):
        pass
    raise InvalidArgument(
        f"--time-format {quoted(time_format)} is not one of {', '.join(NAMED_FORMATS)}, "
        "or a strptime pattern with a year, such as '%d.%m.%y %H:%M'"
    )


class TimeReader:
    """Turns text into aware datetimes. `sample` is the column's first cells."""

    def __init__(self, sample: Iterable[str], zone: tzinfo | None, time_format: str | None) -> None:
        cells = [cell for cell in sample if cell]
        self._zone = zone
        self._format = time_format
        self._order = time_format or _order_shown(cells)
        # 2024030110 is an hour in 2024 or a second in 2034. A column full of such is no accident.
        self._all_like_dates = all(_DIGITS_OF_A_DATE.fullmatch(cell) for cell in cells)
        self._date = lru_cache(_DATES_REMEMBERED)(self._read_date)

    def read_iso(self, texts: Sequence[str]) -> list[datetime] | None:
        """A whole column at once, or None unless it is all ISO 8601 or the like, and sound."""
        if self._format and self._format not in NAMED_FORMATS:
            return None
        whole = "\n".join(texts)
        if whole.count("\n") >= len(texts):
            return None
        # A column has few shapes, but they do not show an offset with over 59 minutes.
        shapes = set(whole.translate(_SHAPES).split("\n"))
        if all(map(_RFC_3339.fullmatch, shapes)):
            with suppress(ValueError):  # these share their zone, which makes arithmetic quicker
                return msgspec.convert(texts, list[datetime])
        if all(map(_WITH_SLASHES.fullmatch, shapes)):
            texts, is_iso = whole.replace("/", "-").split("\n"), True
        else:
            is_iso = all(map(_ISO.fullmatch, shapes))
        if is_iso and not _ODD_OFFSET.search(whole + "\n"):
            with suppress(ValueError, OverflowError):
                moments = list(map(datetime.fromisoformat, texts))
                return [one if one.tzinfo else place(one, self._zone) for one in moments]
        return None

    def read(self, text: str) -> datetime:
        """Raises ValueError, or Ambiguous, with words that follow the cell in a sentence."""
        abbreviation = ""
        try:
            if self._format and self._format not in NAMED_FORMATS:
                moment = _by_pattern(text, self._format)
            elif _ISO.fullmatch(text):
                moment = _from_iso(text)
            elif _NUMBER.fullmatch(text):
                moment = self._from_number(text)
            else:
                moment, abbreviation = self._from_words(text)
            return moment if moment.tzinfo else place(moment, self._zone, abbreviation)
        except OverflowError:
            raise ValueError("is outside the years 1 to 9999") from None

    def _from_number(self, text: str) -> datetime:
        number = Decimal(text.replace(",", "."))
        if self._format == "spreadsheet":
            # Days held as floats are a few microseconds off the time that was typed.
            return _SPREADSHEET_EPOCH + timedelta(milliseconds=round(number * 86_400_000))
        if self._format in ("seconds", "milliseconds"):
            return _from_seconds(number / (1 if self._format == "seconds" else 1000))
        if match := _DIGITS_OF_A_DATE.fullmatch(text):
            if len(text) in (8, 14):
                return _from_iso("{}-{}-{}T{}:{}:{}".format(*match.groups("00")))
            if self._all_like_dates:
                pattern, unit = ("%H", "seconds") if len(text) == 10 else ("%H%M", "milliseconds")
                raise Ambiguous(
                    f"may be a date or {unit} since 1970; give --time-format %Y%m%d{pattern} "
                    f"or --time-format {unit}"
                )
        for per_second in (1, 10**3, 10**6, 10**9):
            if _LIKELY_SECONDS[0] <= number / per_second < _LIKELY_SECONDS[1]:
                return _from_seconds(number / per_second)
        raise Ambiguous(
            "is a number of unknown unit; give --time-format seconds or milliseconds (since "
            "1970), or spreadsheet (days since 1900)"
        )

    def _from_words(self, text: str) -> tuple[datetime, str]:
        """The time, and the abbreviation of its zone if that is all that it has."""
        if len(text) > 100:
            raise ValueError(_UNKNOWN)
        text = " ".join(text.split())  # newer systems put a narrow space before AM
        clock = _CLOCK.search(text)
        date = f"{text[: clock.start()]} {text[clock.end() :]}" if clock else text
        if clock and not date.strip():
            raise Ambiguous("has no date; name the date's column too, as in --time date,time")
        year, month, day = self._date(date.strip())
        iso = f"{year:04}-{month:02}-{day:02}"
        if not clock:
            return _from_iso(iso), ""
        hour = int(clock["hour"])
        if clock["half"]:
            if hour > 12:
                raise ValueError("is not a time of day")
            hour = hour % 12 + 12 * (clock["half"] in "pP")
        seconds = f"{clock['second'] or '00'}.{clock['fraction'] or 0}"
        moment = _from_iso(f"{iso}T{hour:02}:{clock['minute']}:{seconds}")
        zone = fixed_zone(clock["zone"] or "")
        return moment.replace(tzinfo=zone), clock["zone"] or ""

    def _read_date(self, text: str) -> tuple[int, int, int]:
        parts = _DATE_PART.findall(_WEEKDAY.sub("", text))
        numbers = [number for number, _ in parts if number]
        words = [word.lower() for _, word in parts if word]
        if len(parts) != 3 or len(words) > 1 or any(len(n) not in (1, 2, 4) for n in numbers):
            raise ValueError(_UNKNOWN)
        if words:
            months = [n for n, name in enumerate(_MONTHS, 1) if name.startswith(words[0])]
            day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
            if len(months) != 1 or len(words[0]) < 3 or len(year) == 1:
                raise ValueError(_UNKNOWN)
            return _full_year(year), months[0], int(day)
        first, second, last = numbers
        if len(first) == 4:
            return int(first), int(second), int(last)
        if len(last) < 4 and not self._format:
            raise Ambiguous(
                "has no four-digit year; give --time-format day-first, month-first, or a pattern "
                "such as %y-%m-%d"
            )
        if self._order == "month-first":
            return _full_year(last), int(first), int(second)
        if self._order == "day-first" or int(first) == int(second):
            return _full_year(last), int(second), int(first)
        raise Ambiguous(
            "may have the day or the month first; give --time-format day-first or month-first"
        )


def _order_shown(cells: Iterable[str]) -> str | None:
    """The order that the dates prove, by a day above 12. None if they prove neither, or both."""
    orders = set()
    marks = set()
    for cell in cells:
        if match := _YEAR_LAST.search(cell):
            first, second = int(match[1]), int(match[3])
            marks.add(match[2])
            if min(first, second) <= 12 < max(first, second) <= 31:
                orders.add("day-first" if first > 12 else "month-first")
    if not orders and marks == {"."}:
        return "day-first"  # no country writes 12.31.2024
    return orders.pop() if len(orders) == 1 else None


def _full_year(text: str) -> int:
    year = int(text)
    return year if len(text) == 4 else year + (2000 if year < 69 else 1900)  # as `%y` does


def _from_seconds(seconds: Decimal) -> datetime:
    return _UNIX_EPOCH + timedelta(microseconds=int(seconds * 10**6))


def _from_iso(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError as error:
        raise ValueError(f"is not a real date and time ({error})") from None


def _by_pattern(text: str, pattern: str) -> datetime:
    try:
        moment = datetime.strptime(text, pattern)  # noqa: DTZ007  the caller adds the zone
    except ValueError:
        raise ValueError(f"does not fit --time-format {quoted(pattern)}") from None
    if "%Z" in pattern and not moment.tzinfo and re.search("UTC|GMT", text, re.IGNORECASE):
        return moment.replace(tzinfo=UTC)  # strptime accepts the name, then forgets it
    return moment
