"""Reads a window in GROUP BY, with its intervals."""

import math
import re
from fractions import Fraction
from zoneinfo import available_timezones

from sqlglot import TokenType

from nexusnotify.limits import quoted
from nexusnotify.query.plan import Window
from nexusnotify.query.spelling import UNITS_US, spell_length
from nexusnotify.query.sql.tokens import Tokens
from nexusnotify.where.sql import Fault

MIN_LENGTH_US = UNITS_US["millisecond"]
MAX_LENGTH_US = 3660 * UNITS_US["day"]
MAX_PANES = 10_000
MAX_COUNT = 1_000_000_000

_SHORT = {
    "week": ("w",),
    "day": ("d",),
    "hour": ("h", "hr", "hrs"),
    "minute": ("m", "min", "mins"),
    "second": ("s", "sec", "secs"),
    "millisecond": ("ms", "msec", "msecs"),
}
_UNITS_US = {
    name: us for unit, us in UNITS_US.items() for name in (unit, f"{unit}s", *_SHORT[unit])
}
_AMOUNT = re.compile(r"\s*+([0-9]{1,20}+(?:\.[0-9]{0,20}+)?|\.[0-9]{1,20}+)\s*+([a-z]++)\s*+")
_EXAMPLE = "INTERVAL '10' MINUTE"


def read_window(tokens: Tokens) -> Window:
    name, start = tokens.word(), tokens.take().start
    tokens.expect("(")
    if name == "COUNT_WINDOW":
        count = _count(tokens)
        window = Window("count", count, count)
    else:
        if tokens.peek().text != "time" or tokens.kind() is not TokenType.VAR:
            raise tokens.fault(
                f"the first argument of {name} must be time, the notification's own; "
                "to go by a field, publish with time="
            )
        tokens.take()
        size = _interval(tokens)
        if name == "HOP":
            window = _hop(size, _interval(tokens), start)
        else:
            window = Window("tumble" if name == "TUMBLE" else "session", size, size)
        if name != "SESSION" and tokens.word(1) != "INTERVAL" and tokens.accept(","):
            window = _in_zone(window, tokens)
    tokens.expect(")", f"the ) of {name}")
    return window


def _in_zone(window: Window, tokens: Tokens) -> Window:
    if tokens.kind() is not TokenType.STRING:
        raise tokens.fault("after its lengths, a window takes a time zone, as in 'Europe/Paris'")
    start, given = tokens.peek().start, tokens.take().text
    zones = {name.lower(): name for name in available_timezones()}
    if given.lower() not in zones:
        near = [name for name in zones.values() if name.lower().endswith("/" + given.lower())]
        example = min(near, default="Europe/Paris")
        raise Fault(f"there is no time zone {quoted(given)}; give one such as '{example}'", start)
    if window.size % UNITS_US["day"] or window.slide % UNITS_US["day"]:
        raise Fault("a window with a time zone takes whole days or weeks", start)
    return Window(window.kind, window.size, window.slide, zones[given.lower()])


def _count(tokens: Tokens) -> int:
    digits = tokens.word()
    if not re.fullmatch("[0-9]{1,20}", digits) or not 1 <= int(digits) <= MAX_COUNT:
        raise tokens.fault(
            f"COUNT_WINDOW takes a whole number from 1 to {MAX_COUNT:,}, as in COUNT_WINDOW(100)"
        )
    tokens.take()
    return int(digits)


def _hop(one: int, other: int, start: int) -> Window:
    slide, size = sorted((one, other))
    pane = math.gcd(size, slide)
    if size // pane > MAX_PANES:
        raise Fault(
            f"this window has {size // pane:,} panes of {spell_length(pane)}; the limit is "
            f"{MAX_PANES:,} (slide further, by a length that divides the size)",
            start,
        )
    return Window("hop", size, slide)


def _interval(tokens: Tokens) -> int:
    tokens.expect(",", f"a comma and a length, such as {_EXAMPLE},")
    start = tokens.peek().start
    tokens.expect("INTERVAL", f"a length, such as {_EXAMPLE},")
    text = "." if tokens.accept(".") else ""
    if tokens.kind() in (TokenType.STRING, TokenType.NUMBER):
        text += tokens.take().text
    if tokens.kind() is TokenType.VAR:
        text += " " + tokens.take().text
    length = _length_us(text.lower(), start)
    if not MIN_LENGTH_US <= length <= MAX_LENGTH_US or length.denominator != 1:
        raise Fault(
            f"the interval is {quoted(text)}; give one from {spell_length(MIN_LENGTH_US)} to "
            f"{spell_length(MAX_LENGTH_US)}, in whole microseconds",
            start,
        )
    return int(length)


def _length_us(text: str, start: int) -> Fraction:
    """Amounts add up, as in '1 hour 30 minutes'."""
    length, at = Fraction(), 0
    while not at or at < len(text):
        amount = _AMOUNT.match(text, at)
        if amount and amount[2].startswith(("mon", "y", "quarter")):
            raise Fault("months and years differ in length; give days, as in '30' DAY", start)
        if not amount or amount[2] not in _UNITS_US:
            raise Fault(
                f"an interval is a positive number and a unit, as in {_EXAMPLE}; "
                f"the units are {', '.join(reversed(UNITS_US))}",
                start,
            )
        length, at = length + Fraction(amount[1]) * _UNITS_US[amount[2]], amount.end()
    return length
