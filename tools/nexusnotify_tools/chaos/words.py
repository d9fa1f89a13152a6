"""The quantities and names of which faults and scenarios are made."""

import difflib
import re
from collections.abc import Collection

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted

_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?|\.\d+)(ms|s|m|min|h)")
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
_LOOSE_UNIT = re.compile(r"(?<![\w.])([\d.]+) (ms|s|m|min|h|(?:[kmg]i?)?b(?:/s)?|/s)(?!\S)")


def words_of(text: str) -> list[str]:
    """In lower case, with `200 ms` as one word."""
    return _LOOSE_UNIT.sub(r"\1\2", " ".join(text.lower().split())).split()


def seconds(word: str) -> float:
    match = _DURATION.fullmatch(word)
    if not match:
        raise InvalidArgument(f"{quoted(word)} is not a time; write it as in 200ms, 1.5s or 2min")
    return float(match[1]) * _UNIT_S[match[2]]


def one_of(word: str, known: Collection[str], what: str) -> str:
    if word in known:
        return word
    nearest = difflib.get_close_matches(word, known, 1, 0.7)
    remedy = f"did you mean {nearest[0]}?" if nearest else f"give one of: {', '.join(known)}"
    raise InvalidArgument(f"{quoted(word)} is not {what}; {remedy}")
