"""What the readers take and what they give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, Literal, NamedTuple

from nexusnotify.errors import InvalidArgument

MAX_ROW_CHARS = 1024 * 1024  # a longer row could not fit in a notification
MAX_ROW_LINES = 1000  # bounds what one stray quote can make us read twice
MAX_HELD_POINTS = 50_000  # that wait for a later point to give them a time or a date

# How far the readers look ahead to learn a file's conventions before they give its first row.
SAMPLE_LINES = 2000
SAMPLE_CHARS = 2 * MAX_ROW_CHARS

Warn = Callable[[str], None]


class UnreadableFile(InvalidArgument):
    """A file as a whole cannot be read, or not without guessing."""


class Ambiguous(ValueError):
    """A cell has two readings. The message names the option that chooses."""


@dataclass(frozen=True)
class ReadOptions:
    """Which columns to use, and whatever the file cannot say about itself."""

    key: str | None = None
    time: str | None = None
    timezone: tzinfo | None = None
    time_format: str | None = None
    columns: tuple[str, ...] | None = None
    delimiter: str | None = None
    text: tuple[str, ...] = ()
    number: tuple[str, ...] = ()
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    lon: str | None = None
    lat: str | None = None
    crs: str | None = None


class Record(NamedTuple):
    """A row as its format gives it: `data` to publish, and the `cells` as they were written."""

    line: int
    data: dict[str, Any]
    cells: Mapping[str, Any]
    part: str = ""  # such as `features[3]`, since a whole document can be on one line
    # What the format itself says, with no column named:
    location: Any = None
    key: str | None = None
    time: str | None = None


class Row(NamedTuple):
    """The makings of one notification."""

    line: int
    event: str
    data: Any
    key: str | None = None
    time: datetime | None = None
    location: Any = None
    part: str = ""


class BadRow(NamedTuple):
    """A row that cannot be published. The rows after it still can."""

    line: int
    cause: str


def in_part(part: str, cause: object) -> str:
    return f"{part}: {cause}" if part else str(cause)
