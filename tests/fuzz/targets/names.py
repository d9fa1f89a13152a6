"""Event ids, patterns and cursors."""

import base64
import zlib
from pathlib import Path

from nexusnotify.errors import InvalidCursor, InvalidEvent
from nexusnotify.events import event_id, normal_event, normal_pattern, record_names, watch_name
from nexusnotify.log.cursor import Cursor, Place, from_text, to_text
from nexusnotify.selectors.patterns import covers, matcher
from nexusnotify.wire import values
from nexusnotify.wire.messages import Start, State
from tests.fuzz.samples import DATA
from tests.fuzz.target import encoded, text_of

_CURSOR = to_text(
    Cursor(
        {
            bytes(16): Place(7),
            b"e" * 16: Place(2**40, State.ENDED, -5.0),
            b"l" * 16: Place(1, State.LOST, -60.0, left_behind=True),
        },
        {2**55: 9, 3: 2**40},
        {3: -5.0},
        Start.LAST,
        1.6e9,
        1.7e9,
    ),
    0.0,
)
_FIRST_CURSOR = (Path(__file__).parents[2] / "surface/samples/cursor-1.txt").read_text().strip()


def _matches(pattern, event):
    wanted, given = pattern.split("/"), event.split("/")
    if event.startswith("nexusnotify/") and wanted[0] != "nexusnotify":
        return False
    if wanted[-1] == "**":
        wanted, given = wanted[:-1], given[: len(wanted) - 1]
    return len(wanted) == len(given) and all(
        one in ("*", other) for one, other in zip(wanted, given, strict=True)
    )


def check_pattern(data):
    """A pattern, a space and an event id."""
    pattern, _, event = text_of(data).partition(" ")
    try:
        pattern, event = normal_pattern(pattern), normal_event(event)
    except InvalidEvent:
        return False
    assert (normal_pattern(pattern), normal_event(event)) == (pattern, event)
    is_match = _matches(pattern, event)
    assert bool(matcher((pattern,))(event)) == is_match == covers(pattern, event)
    assert not is_match or watch_name(pattern) in record_names([event])
    return True


def check_parameters(data):
    try:
        value = values.decode(data)
    except values.MALFORMED:
        return False
    try:
        made = event_id("kind", a=value, b=1)
    except InvalidEvent:
        return False
    assert made == event_id("kind", b=1.0, a=value) == normal_event(made)
    return True


def check_cursor(data):
    try:
        cursor = from_text(text_of(data), 0.0)
    except InvalidCursor:
        return False
    again = from_text(to_text(cursor, 0.0), 0.0)
    assert (again.positions, again.start) == (cursor.positions, cursor.start)
    assert [(source, one.seq, one.state) for source, one in again.places.items()] == [
        (source, one.seq, one.state) for source, one in cursor.places.items()
    ]
    return True


def sealed(body):
    """A cursor's text with the right checksum."""
    return "c2." + base64.urlsafe_b64encode(zlib.crc32(body).to_bytes(4) + body).decode().rstrip(
        "="
    )


def opened(cursor):
    return base64.urlsafe_b64decode(cursor[3:] + "==")[4:]


CHECKS = [
    (check_pattern, encoded("bus/*/at bus/7/at", "a/** a", "*/** é/e\u0301", "** /", "a* a*")),
    (check_parameters, lambda: [values.encode(DATA[:2])]),
    (check_cursor, encoded(_CURSOR, _FIRST_CURSOR)),
    (
        lambda body: check_cursor(sealed(body).encode()),
        lambda: [opened(_CURSOR), opened(_FIRST_CURSOR)],
    ),
]
