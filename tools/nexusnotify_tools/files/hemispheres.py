"""Finds the columns that hold N or S, and E or W, beside coordinates that have no sign."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from nexusnotify_tools.files.columns import folded

SIDES = {
    "longitude": {"e": 1, "east": 1, "w": -1, "west": -1},
    "latitude": {"n": 1, "north": 1, "s": -1, "south": -1},
}
_ANY_SIDE = {*SIDES["longitude"], *SIDES["latitude"]}
_SIDE = r"(?:dir|direction|hem|hemi|hemisphere|ref|ind|indicator|side|sign)"
_NAMES = {
    axis: re.compile(rf"(?:gps)?(?:(?:{own})?(?:{pair}){_SIDE}?|(?:{own}){_SIDE})|hemisphere")
    for axis, own, pair in (
        ("longitude", "lon|lng|long|longitude", "ew|we|eastwest"),
        ("latitude", "lat|latitude", "ns|northsouth"),
    )
}


def hemisphere_columns(rows: Sequence[Mapping[str, Any]], lon: str, lat: str) -> dict[str, str]:
    """The column for each axis that has one. `lon` and `lat` are the coordinates' columns."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    named, following = {}, {}
    for axis, coordinate in (("longitude", lon), ("latitude", lat)):
        for before, name in zip(["", *names], names, strict=False):
            if _is_named_for(name, axis, coordinate):
                if _holds_sides(rows, name, axis):
                    named[axis] = name
            elif _plain(before) == _plain(coordinate) and _holds_sides(rows, name, axis):
                following[axis] = name
    # One such column alone may be a direction of travel.
    return following | named if len(following | named) == 2 else named


def names_a_side(rows: Sequence[Mapping[str, Any]]) -> bool:
    """Whether any cell at all does. Without one, there is no such column to look for."""
    texts = {cell for row in rows for cell in row.values() if type(cell) is str}
    return not _ANY_SIDE.isdisjoint(map(str.lower, map(str.strip, texts)))


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", folded(name))


@lru_cache(maxsize=1024)
def _is_named_for(name: str, axis: str, coordinate: str) -> bool:
    own = re.escape(_plain(coordinate)) + f"(?:{_SIDE}|ns|ew)"
    return bool(_NAMES[axis].fullmatch(_plain(name)) or re.fullmatch(own, _plain(name)))


def _holds_sides(rows: Sequence[Mapping[str, Any]], name: str, axis: str) -> bool:
    cells = [str(cell).strip().lower() for row in rows if (cell := row.get(name))]
    return sum(cell in SIDES[axis] for cell in cells) * 2 > len(cells)
