"""Times and lengths of time, as people write them in flags, options and URLs."""

import re
from contextlib import suppress
from datetime import datetime, timedelta

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted

_UNITS_S = {
    name: seconds
    for names, seconds in {
        "ms msec millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 7 * 86400,
        "y year years": 365 * 86400,
    }.items()
    for name in names.split()
}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_LONGEST_S = 10_000 * 366 * 86400  # further back than any notification's time


def parse_duration(text: str) -> float:
    """Seconds, from `15`, `15s`, `500ms` or `1h30m`."""
    spelled = text.strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        return float(spelled)
    parts = _PART.findall(spelled)
    if not parts or _PART.sub("", spelled) or any(unit not in _UNITS_S for _, unit in parts):
        raise InvalidArgument(
            f"{quoted(text)} is not a length of time; write it as in 500ms, 15s, 5m, 12h or 30d"
        )
    return sum(float(number) * _UNITS_S[unit] for number, unit in parts)


def parse_time(name: str, text: str) -> datetime | timedelta:
    """An ISO 8601 time with its zone, or how long ago.

    A bare number is refused, since it could be seconds, a year, a date or a Unix time.
    """
    spelled = text.strip().lower()
    if spelled == "now":
        return timedelta(0)
    length = spelled.removesuffix("ago") if spelled.endswith("ago") else spelled.removeprefix("-")
    if _PART.match(length):
        with suppress(InvalidArgument):
            return timedelta(seconds=min(parse_duration(length), _LONGEST_S))
    try:
        time = datetime.fromisoformat(re.sub(r" ?(utc|z)$", "Z", spelled).upper())
    except ValueError:
        raise InvalidArgument(
            f"{name} is {quoted(text)}; give how long ago, as in 90s, 15m or 2d, "
            "or a time with its zone, as in 2026-01-02T08:00Z"
        ) from None
    if time.tzinfo is None:
        exact = time.isoformat()
        raise InvalidArgument(
            f"{name} is {quoted(text)}, which has no time zone; "
            f"give {exact}Z for UTC, or an offset, as in {exact}-06:00"
        )
    return time


def parse_start(name: str, text: str) -> str | datetime | timedelta:
    """What begins with a letter is left as it is: it may be "now", "last" or a cursor."""
    return parse_time(name, text) if re.match(r"\s*[-+.0-9]", text) else text
