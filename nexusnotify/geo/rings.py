"""Points against small polygons, straight from their well-known binary.

GEOS takes ten times as long to read, prepare and free such a polygon as this takes to test it.
"""

from typing import Any

import numpy as np

from nexusnotify.geo.shapes import polygon_wkb

_EMPTY = polygon_wkb([[]])
_ONE_RING = _EMPTY[:-4]  # the number of points follows
_POINT_BYTES = 16
_ROUNDING = 1e-14  # thirty times the most that a cross product of differences can be out by
_UNDERFLOW = 1e-300


def corners_of(form: bytes) -> int:
    """How many points it has, if it is a polygon with no hole. Otherwise 0."""
    return (len(form) - len(_EMPTY)) // _POINT_BYTES if form.startswith(_ONE_RING) else 0


def sides(forms: Any, counts: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Whether each point is inside its ring, and whether it is too near an edge's line to tell."""
    packed = np.array(forms.tolist()).view(np.uint8).reshape(len(forms), -1)  # padded with zeros
    corners = packed[:, len(_EMPTY) :].view("<f8").T
    east, north = np.subtract(corners[::2], x, order="C"), np.subtract(corners[1::2], y, order="C")
    is_edge = np.arange(1, len(east))[:, None] < counts
    one, other, is_above = east[:-1] * north[1:], north[:-1] * east[1:], north > 0
    crosses_ray = (is_above[:-1] != is_above[1:]) & ((one > other) == is_above[1:])
    is_close = np.abs(one - other) <= _ROUNDING * np.abs(one + other) + _UNDERFLOW
    return np.logical_xor.reduce(crosses_ray & is_edge), (is_close & is_edge).any(axis=0)
