"""Times and numbers that arrive as text, as they do from JSON and from files."""

import re
from datetime import UTC, datetime
from typing import Any

_MAX_TIME_LENGTH = 64
# Without the dashes, a code such as 20240517 would pass for a date.
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[Tt ]\d.*)?", re.ASCII)
_WHOLE = re.compile(r"[+-]?[0-9]{1,20}")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")


def time_in(text: str) -> datetime | None:
    """The time that ISO 8601 text spells. With no offset it is UTC, as in a TIMESTAMP."""
    if len(text) > _MAX_TIME_LENGTH or not _TIME.fullmatch(text):
        return None
    text = text.upper()
    if text[16:19] == ":60":  # datetime has no leap second
        text = f"{text[:17]}59{text[19:]}"
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def number_in(text: str) -> int | float | None:
    text = text.strip()
    if _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else None


def as_time(value: Any) -> Any:
    """Any value that is not a time in text is left as it is."""
    return time_in(value) or value if type(value) is str else value
