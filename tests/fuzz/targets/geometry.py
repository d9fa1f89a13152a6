"""Locations and areas: as users give them, and as a link brings them."""

import msgpack

from nexusnotify.errors import InvalidGeometry, ProtocolError
from nexusnotify.geo.areas import related
from nexusnotify.geo.geometry import encode_place
from nexusnotify.geo.shapes import boxes_of
from nexusnotify.selectors.filters import check_filter
from nexusnotify.wire.places import RELATIONS, Filter
from tests.fuzz.mutation import UNREADABLE, unpack
from tests.fuzz.samples import CIRCLE, LINE, RING, SQUARE

_HOLE = [[1.0, 1.0], [2.0, 1.0], [2.0, 2.0], [1.0, 1.0]]
_CRS = {"type": "name", "properties": {"name": "EPSG:4326"}}
_SHAPES = [
    *(SQUARE, LINE, CIRCLE, {"type": "Circle", "coordinates": [179.9, 89.0], "radius": 5e5}),
    {"type": "MultiPolygon", "coordinates": [[RING, _HOLE], [_HOLE]]},
    {"type": "MultiPoint", "coordinates": _HOLE},
    {"type": "GeometryCollection", "geometries": [SQUARE, LINE, CIRCLE]},
    {"type": "FeatureCollection", "crs": _CRS, "features": [{"type": "Feature", "geometry": LINE}]},
]
_OTHERS = [(1.0, 2.0), *(encode_place(one, None, "area") for one in (SQUARE, LINE, CIRCLE))]


def check_given(data):
    try:
        given = unpack(data)
    except UNREADABLE:
        return False
    crs, relation = "floor" if sum(data) % 3 == 0 else None, RELATIONS[sum(data) % len(RELATIONS)]
    try:
        place = encode_place(given, crs, "area")
    except InvalidGeometry:
        return False
    check_filter(Filter(place, relation, crs))  # a node takes whatever a client lets through
    assert boxes_of(place, crs)
    related(_OTHERS, place, relation, crs)
    for area in _OTHERS:
        related([place], area, relation, crs)
    return True


def check_sent(data):
    for area in _OTHERS:
        related([data], area, "intersects", None)  # a faulty location only fails to match
    try:
        check_filter(Filter(data))
    except ProtocolError:
        return False
    return True


CHECKS = [
    (check_given, lambda: map(msgpack.packb, [*_SHAPES, [1, 2, 3]])),
    (check_sent, lambda: [encode_place(one, None, "area") for one in _SHAPES]),
]
