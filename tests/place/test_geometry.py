"""What is refused as a place, with an error that points at the fault, and what is read."""

import math

import numpy as np
import pytest
import shapely

from nexusnotify import InvalidGeometry
from nexusnotify.geo.geometry import checked_geometry, encode_place
from nexusnotify.limits import MAX_GEOMETRY_POINTS
from nexusnotify.model import geometry_of
from nexusnotify.spatial import Circle
from tests.place.test_relations import scribble
from tests.place.test_subscribing import box

SQUARE = box(0, 0, 9, 9)
(RING,) = SQUARE["coordinates"]


def polygon(*rings):
    return {"type": "Polygon", "coordinates": list(rings)}


def features(*geometries, **members):
    listed = [{"type": "Feature", "geometry": one} for one in geometries]
    return {"type": "FeatureCollection", "features": listed, **members}


def named(crs):
    return {"type": "name", "properties": {"name": crs}}


def nested(depth):
    return {"type": "GeometryCollection", "geometries": [nested(depth - 1)]} if depth else SQUARE


REFUSED = {
    "swapped axes": (
        features(SQUARE, box(37, -122, 38, -121)),
        "area.features[1].geometry.coordinates[0][0] has latitude -122, outside ±90 (are the axes",
    ),
    "past 180": (box(170, 0, 190, 1), "[0][1] has longitude 190, outside ±180 (split what"),
    "NaN": (box(0, 0, 1, math.nan), "area.coordinates[0][2] holds NaN"),
    "huge number": ((10**400, 0), "area holds inf"),
    "text": (box(0, 0, "1,5", 1), "area.coordinates[0][1] holds '1,5'; give numbers"),
    "quoted NaN": (box(0, 0, "nan", 1), "area.coordinates[0][1] holds 'nan'; give numbers"),
    "boolean": (box(0, 0, True, 1), "area.coordinates[0][1] holds True"),
    "open ring": (polygon(RING[:-1]), "area.coordinates[0] is an open ring: it starts at [0.0,"),
    "short ring": (polygon([[0, 0], [1, 1], [0, 0]]), "area.coordinates has no inside"),
    "flat ring": (
        features(SQUARE, polygon([[0, 0], [1, 1], [2, 2], [0, 0]])),
        "area.features[1].geometry.coordinates has no inside",
    ),
    "projected": (
        box(530000, 180000, 531000, 181000),
        "[0][0] has latitude 180000, outside ±90 (is it projected?",
    ),
    "said to be projected": (features(SQUARE, crs=named("EPSG:27700")), "area.crs is 'EPSG:27700'"),
    "empty": (shapely.Polygon(), "area.coordinates is (); give a list that is not empty"),
    "only null": (features(None), "area.features holds no geometry"),
    "no line": (shapely.LineString([(1, 1), (1, 1)]), "area.coordinates is no line"),
    "unknown type": ({"type": "Blob"}, "area has the type 'Blob'"),
    "no radius": (Circle((0, 0), 0), "area.radius is 0; give metres"),
    "too deep": (nested(9), "is nested too deeply; the limit is 8"),
    "too many points": (
        {"type": "MultiPoint", "coordinates": [[0, 0]] * (MAX_GEOMETRY_POINTS + 1)},
        "area.coordinates[100000] is past the limit of 100,000 points",
    ),
    "too many circles": (features(*[Circle((0, 0), 1)] * 401), "401 circles; the limit is 400"),
    "scribble": (scribble(1000), "area is too tangled: its edges cross more than"),
    "retraced": (
        {"type": "LineString", "coordinates": [[0, 0], [1, 1]] * 1100},
        "area is too tangled",
    ),
}
READ = {
    "clockwise": polygon(RING[::-1]),
    "third coordinate": polygon([[*position, 5] for position in RING]),
    "fourth coordinate": polygon([[*position, 5, 6] for position in RING]),
    "old crs member": features(SQUARE, crs=named("urn:ogc:def:crs:OGC:1.3:CRS84")),
    "null geometry": features(None, SQUARE),
    "empty geometries": features(shapely.Point(), polygon(), SQUARE, features(polygon([]))),
    "empty part": {"type": "MultiPolygon", "coordinates": [[], [RING, []], [[]]]},
    "quoted numbers": box("0", " 0.0", "9e0", "+9"),
    "letter case": SQUARE | {"type": "POLYGON"},
    "repeated point": polygon([RING[0], *RING]),
    "shapely": shapely.box(0, 0, 9, 9),
    "numpy": polygon(np.array(RING)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_error_points_at_the_fault(name) -> None:
    place, text = REFUSED[name]
    with pytest.raises(InvalidGeometry) as caught:
        encode_place(place, None, "area")
    assert text in str(caught.value)


@pytest.mark.parametrize("name", READ)
def test_an_ordinary_geometry_is_read_and_passes_the_nodes_check(name) -> None:
    place = encode_place(READ[name], None, "area")
    assert shapely.geometry.shape(geometry_of(place)).equals(shapely.box(0, 0, 9, 9))
    assert encode_place(geometry_of(place), None, "area") == place


def test_a_last_digit_past_180_is_rounded_off() -> None:
    assert checked_geometry(box(0, 0, 180.00000000000006, 1), None, "area") == box(0, 0, 180, 1)


def test_four_numbers_are_not_taken_for_a_point_when_a_box_was_meant() -> None:
    with pytest.raises(InvalidGeometry, match=r"shapely\.box"):
        encode_place((0, 0, 9.5, 9), None, "area")
