"""Locations and areas in the form in which they are compared."""

import math
import threading
from collections import OrderedDict
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import shapely

from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.checker import Checker, extent_of
from nexusnotify.geo.circles import circle_shape
from nexusnotify.geo.rings import corners_of
from nexusnotify.geo.shapes import (
    boxes_of_part,
    is_plainly_valid,
    parts_of,
    polygon_wkb,
    shape_of_parts,
)
from nexusnotify.limits import KIB, MAX_LOCATION_BYTES, MIB
from nexusnotify.model import geometry_of
from nexusnotify.wire.places import Location

# The numbers of a figure are its box and then these. A point has the radius 0, and all but points
# and circles have NaN. CORNERS counts the points of a small polygon with no hole, and is else 0.
X, Y, RADIUS, CORNERS = 4, 5, 6, 7
WIDTH = 8

_SMALL_BYTES = 400  # about 16 points
_CACHE_BYTES = 16 * MIB  # as places travel; with what GEOS builds, it is a few times that


class Figure(NamedTuple):
    """`form` is None for a point or a circle, and otherwise a shapely geometry.

    A small one is kept as well-known binary, which takes a fifth of the room and is quickly read.
    """

    numbers: tuple[float, ...]
    form: Any


class Figures(NamedTuple):
    """Many figures, as arrays."""

    numbers: Any
    forms: Any

    def shapes(self, rows: Any, crs: str | None) -> Any:
        """A geometry for each of the rows. One that is named twice is built once."""
        rows, repeats = np.unique(rows, return_inverse=True) if len(rows) > 1 else (rows, [0])
        shapes, numbers = self.forms[rows], self.numbers[rows]
        packed = np.array([type(form) is bytes for form in shapes])
        shapes[packed] = shapely.from_wkb(shapes[packed])
        if (points := numbers[:, RADIUS] == 0).any():
            shapes[points] = shapely.points(numbers[points, X:RADIUS])
        for at in (numbers[:, RADIUS] > 0).nonzero()[0]:
            x, y, radius = numbers[at, X:CORNERS].tolist()
            shapes[at] = _CACHE.polygon(x, y, radius, crs)
        return shapes[repeats]


_NOWHERE = Figure((*[math.nan] * CORNERS, 0), None)


def figure_of(area: Location, crs: str | None) -> Figure:
    """For an area, which has been checked."""
    return _figure(geometry_of(area), len(area), crs)


def cached_figure_of(area: Location, crs: str | None) -> Figure:
    key = "area", area, crs
    figure: Figure = _CACHE.get(key) or _CACHE.put(key, figure_of(area, crs), len(area))
    return figure


def figures_of(places: Sequence[Any], crs: str | None) -> Figures:
    """For locations, which may be anything. A faulty one has a box of NaN."""
    others, pairs = [], places
    if bytes in set(map(type, places)) or set(map(len, places)) != {2}:
        others = [at for at, place in enumerate(places) if type(place) is bytes]
        pairs = [_NOWHERE.numbers[:2] if type(one) is bytes else one[:2] for one in places]
    points = np.fromiter(chain.from_iterable(pairs), float, 2 * len(pairs)).reshape(-1, 2)
    is_sound = np.abs(points) <= extent_of(crs)
    points[~(is_sound[:, 0] & is_sound[:, 1])] = np.nan
    figures = Figures(
        np.concatenate([points, points, points, points * 0], axis=1),
        np.empty(len(places), object),
    )
    for at in others:
        key = "location", places[at], crs
        figure = _CACHE.get(key) or _CACHE.put(key, _located(places[at], crs), len(places[at]))
        figures.numbers[at], figures.forms[at] = figure
    return figures


def _located(place: bytes, crs: str | None) -> Figure:
    if len(place) > MAX_LOCATION_BYTES:
        return _NOWHERE
    try:
        return _figure(Checker(crs).whole(geometry_of(place), "location"), len(place), crs)
    except (InvalidGeometry, RecursionError, shapely.GEOSException):
        return _NOWHERE


def _figure(geometry: dict[str, Any], size_bytes: int, crs: str | None) -> Figure:
    parts = list(parts_of(geometry))
    boxes = [box for part in parts for box in boxes_of_part(part, crs)]
    box = boxes[0]
    if len(boxes) > 1:
        lefts, lows, rights, highs = zip(*boxes, strict=True)
        box = min(lefts), min(lows), max(rights), max(highs)
    if len(parts) == 1 and parts[0][0] == "Circle":
        return Figure((*box, *parts[0][1], 0), None)
    if box[:2] == box[2:]:
        return Figure((*box, *box[:2], 0.0, 0), None)
    if len(parts) == 1 and parts[0][0] == "Polygon" and is_plainly_valid(parts[0][1]):
        form = polygon_wkb(parts[0][1])
    else:
        form = shape_of_parts(parts, crs)
        if size_bytes <= _SMALL_BYTES and all(kind != "Circle" for kind, _ in parts):
            form = shapely.to_wkb(form)
    corners = corners_of(form) if type(form) is bytes else 0
    return Figure((*box, *_NOWHERE.numbers[X:CORNERS], corners), form)


class _Cache(threading.local):
    """What was built last. Each thread has its own, since prepared geometry cannot be shared."""

    def __init__(self) -> None:
        self._kept: OrderedDict[object, tuple[Any, int]] = OrderedDict()
        self._size_bytes = 0

    def get(self, key: object) -> Any:
        if key not in self._kept:
            return None
        self._kept.move_to_end(key)
        return self._kept[key][0]

    def put(self, key: object, value: Any, size_bytes: int) -> Any:
        shape = value.form if isinstance(value, Figure) else value
        if isinstance(shape, shapely.Geometry):  # circles travel small, and grow
            size_bytes = max(size_bytes, 20 * int(shapely.get_num_coordinates(shape)))
        self._kept[key] = value, size_bytes + KIB
        self._size_bytes += size_bytes + KIB
        while self._size_bytes > _CACHE_BYTES:
            self._size_bytes -= self._kept.popitem(last=False)[1][1]
        return value

    def polygon(self, x: float, y: float, radius: float, crs: str | None) -> Any:
        key = x, y, radius, crs
        return self.get(key) or self.put(key, circle_shape(*key), 0)


_CACHE = _Cache()
