"""LIKE and the keyword test, in time that grows only with the length of the text."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

_Part = list[str | None]  # the characters between two %, with None for _
_ASCII_WORD = re.compile(r"[a-z0-9]+")


def like(pattern: str, *, any_case: bool) -> Callable[[str], bool]:
    if any_case:
        matches = like(_lower(pattern), any_case=False)
        return lambda text: matches(_lower(text))
    parts = _parts(pattern)
    first, last = _finder(parts[0]), _finder(parts[-1])
    head, tail = len(parts[0]), len(parts[-1])
    if len(parts) == 1:
        return lambda text: len(text) == head and first(text, 0, head) == 0
    between = [(_finder(part), len(part)) for part in parts[1:-1] if part]

    def holds(text: str) -> bool:
        at, end = head, len(text) - tail
        if end < at or (head and first(text, 0, head)) or (tail and last(text, end, len(text)) < 0):
            return False
        # The earliest place for each part leaves most room for the rest, so none is tried twice.
        for find, length in between:
            at = find(text, at, end)
            if at < 0:
                return False
            at += length
        return True

    return holds


def like_cost(pattern: str) -> int:
    """How many characters may have to be compared at each position of a text."""
    return sum(len(part) for part in _parts(pattern)[1:-1] if None in part)


def _parts(pattern: str) -> list[_Part]:
    parts: list[_Part] = [[]]
    for piece in re.findall(r"\\?.", pattern, re.DOTALL):
        if piece == "%":
            parts.append([])
        else:
            parts[-1].append(None if piece == "_" else piece[-1])
    return parts


def _finder(part: _Part) -> Callable[[str, int, int], int]:
    if None not in part:
        plain = "".join(filter(None, part))
        return lambda text, start, end: text.find(plain, start, end)
    search = re.compile("".join(re.escape(one) if one else "." for one in part), re.DOTALL).search
    return lambda text, start, end: found.start() if (found := search(text, start, end)) else -1


# These two remember their last texts, since many tests may read one field.
@lru_cache(maxsize=4)
def _lower(text: str) -> str:
    """Letter for letter, whatever stands beside it, so that _ still takes one."""
    return text.replace("İ", "i").lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}")


@lru_cache(maxsize=4)
def words_of(text: str) -> frozenset[str]:
    if text.isascii():
        return frozenset(_ASCII_WORD.findall(text.lower()))
    folded = unicodedata.normalize("NFC", text.casefold())
    return frozenset(_word().findall(folded.replace("_", " ")))


@cache
def _word() -> re.Pattern[str]:
    """`re` takes vowel signs and other marks for punctuation, and would cut Hindi words apart."""
    letters = map(chr, range(0x300, 0xFE00))
    marks = "".join(one for one in letters if unicodedata.category(one).startswith("M"))
    return re.compile(rf"\w[\w{marks}]*")
