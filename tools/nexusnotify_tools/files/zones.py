"""Time zones: naming one, and placing a local time in it."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted
from nexusnotify_tools.files.model import Ambiguous

_OFFSET = re.compile(r"(?:UTC|GMT)?([-+])([01]?\d|2[0-3])(?::?([0-5]\d))?", re.IGNORECASE)


@lru_cache(maxsize=64)
def fixed_zone(text: str) -> tzinfo | None:
    """The zone for `Z`, `UTC` or an offset such as `+05:30`; None for anything else."""
    if text.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if match := _OFFSET.fullmatch(text):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    return None


def parse_zone(name: str) -> tzinfo:
    """A fixed offset, or a zone of the IANA database in any letter case."""
    if zone := fixed_zone(name):
        return zone
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        for known in available_timezones():
            if known.lower() == name.lower():
                return ZoneInfo(known)
    raise InvalidArgument(
        f"there is no time zone {quoted(name)}; give one such as Europe/Berlin, UTC or +05:30"
    )


def place(local: datetime, zone: tzinfo | None, abbreviation: str = "") -> datetime:
    """Give a local time its zone. Raises ValueError where the clocks changed, rather than guess.

    An abbreviation cannot name the zone (there are three called CST), but it must agree with it.
    """
    if zone is None:
        lacks = f"has only {abbreviation!r} for a zone" if abbreviation else "has no time zone"
        raise Ambiguous(f"{lacks}; give one with --timezone, such as UTC or Europe/Berlin")
    # This runs for every row, and `replace` takes several times as long.
    first = datetime.combine(local, local.time(), zone)
    if not abbreviation and _is_steady(zone, local.date()):
        return first
    second = first.replace(fold=1)
    if abbreviation:
        for candidate in (first, second):
            if candidate.tzname() == abbreviation.upper():
                return candidate
        raise ValueError(f"is in {abbreviation}, but --timezone {zone} is in {first.tzname()} then")
    if first.utcoffset() == second.utcoffset():
        return first
    what = "came twice" if first.timestamp() < second.timestamp() else "was skipped"
    raise ValueError(
        f"{what} in {zone} when the clocks changed; a fixed --timezone such as "
        f"{first:%z} settles it"
    )


@lru_cache(maxsize=4096)
def _is_steady(zone: tzinfo, day: date) -> bool:
    """Whether the clocks do not change on that day."""
    start, end = datetime.combine(day, time.min), datetime.combine(day, time.max.replace(fold=1))
    return zone.utcoffset(start) == zone.utcoffset(end)
