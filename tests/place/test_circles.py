"""Circles, against geodesic distance."""

import numpy as np
import pytest
import shapely
from pyproj import Geod

from nexusnotify.geo.circles import TOLERANCE
from nexusnotify.geo.shapes import boxes_of, parts_of, shape_of_parts
from nexusnotify.model import geometry_of
from nexusnotify.spatial import Circle
from nexusnotify.wire.places import RELATIONS
from tests.place.test_relations import encode, verdicts
from tests.place.test_subscribing import box

GEOD = Geod(ellps="WGS84")
CIRCLES = {
    "tiny": Circle((11.1, 48.1), 0.5),
    "equator": Circle((0, 0), 1000),
    "north": Circle((25, 85), 300_000),
    "antimeridian": Circle((179.99, 60), 10_000),
    "on the antimeridian": Circle((-180, -17), 10_000),
    "grazing a pole": Circle((0.1, 85), 558_440),
    "just over a pole": Circle((0.1, 85), 558_470),
    "over a pole": Circle((-100.3, 89), 300_000),
    "at a pole": Circle((33.3, -90), 1000),
    "over both poles": Circle((-77.1, 5), 15_000_000),
    "largest": Circle((0, 0), 19_900_000),
}


def around(circle: Circle, share: float, count: int = 719) -> list[tuple[float, float]]:
    ones, (x, y) = np.ones(count), circle.center
    xs, ys, _ = GEOD.fwd(
        x * ones, y * ones, np.linspace(0, 360, count), circle.radius * share * ones
    )
    return list(zip(xs.tolist(), ys.tolist(), strict=True))


@pytest.mark.parametrize("name", CIRCLES)
def test_a_point_is_judged_by_its_distance_on_either_side(name) -> None:
    circle = CIRCLES[name]
    points = [
        point for share in (0.5, 1 - 1e-7, 1, 1 + 1e-7) for point in around(circle, share, 61)
    ]
    apart = [GEOD.inv(*point, *circle.center)[2] for point in points]
    inside = [at for at, metres in enumerate(apart) if metres <= circle.radius]
    assert verdicts(points, circle, "intersects") == inside
    assert verdicts(points, circle, "disjoint") == sorted({*range(len(points))} - {*inside})
    assert verdicts([circle], points[70], "contains") == [0]
    assert verdicts([circle], points[-9], "intersects") == []


@pytest.mark.parametrize("name", CIRCLES)
def test_the_boxes_cover_a_circle_and_its_polygon_keeps_the_tolerance(name) -> None:
    circle = CIRCLES[name]
    shape = shape_of_parts(list(parts_of(geometry_of(encode(circle)))), None)
    boxes = boxes_of(encode(circle), None)
    cover = shapely.union_all([shapely.box(*one) for one in boxes])
    assert shape.is_valid
    assert shapely.intersects_xy(cover, around(circle, 1)).all()
    assert shapely.intersects_xy(shape, around(circle, 1 - TOLERANCE)).all()
    assert not shapely.intersects_xy(shape, around(circle, 1 + TOLERANCE)).any()


def test_a_polar_cap_has_no_crack() -> None:
    ring = shapely.LineString([(x, 89.9) for x in range(-179, 180)])
    assert verdicts([ring], CIRCLES["over a pole"], "within") == [0]


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        (Circle((0, 0), 5), "intersects within contains covers covered_by equals"),
        (Circle((3, 0), 2), "intersects within covered_by"),
        (Circle((1, 0), 9), "intersects contains covers"),
        (Circle((5, 0), 1), "intersects overlaps"),
        (Circle((6, 8), 5), "intersects touches"),
        (Circle((6, 8), 4), "disjoint"),
        ((3.0, 4.0), "intersects covered_by touches"),
        ((3.0, 3.0), "intersects within covered_by"),
        (box(-1, -1, 1, 1), "intersects within covered_by"),
        (box(-9, -9, 9, 9), "intersects contains covers"),
        (box(0, 0, 9, 9), "intersects overlaps"),
        (box(4, 4, 9, 9), "disjoint"),
        (shapely.box(-9, -9, 9, 9).difference(shapely.box(-6, -6, 6, 6)), "disjoint"),
        (shapely.LineString([(0, 0), (9, 1)]), "intersects crosses"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_the_relations_to_a_circle_on_a_plane(place, expected) -> None:
    holding = [one for one in RELATIONS if verdicts([place], Circle((0, 0), 5), one, "floor")]
    assert holding == expected.split()


def test_two_circles_meet_across_the_antimeridian() -> None:
    apart = GEOD.inv(179.9, 70, -179.9, 70)[2]
    places = [Circle((179.9, 70), apart - 1000 + more) for more in (-0.001, 0.001)]
    assert verdicts(places, Circle((-179.9, 70), 1000), "intersects") == [1]
