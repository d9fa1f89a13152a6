"""The index and `related`, against a plain loop over shapely."""

import math
import random

import msgspec
import numpy as np
import pytest
import shapely

from nexusnotify.geo.areas import AreaIndex, related
from nexusnotify.geo.geometry import encode_place
from nexusnotify.geo.reach import reaches
from nexusnotify.geo.rtree import RTree
from nexusnotify.limits import MAX_LOCATION_BYTES
from nexusnotify.spatial import Circle
from nexusnotify.wire.places import RELATIONS
from tests.place.test_subscribing import box

SQUARE = encode_place(box(0, 0, 4, 4), None, "area")


def verdicts(places, area, relation, crs=None) -> list[int]:
    """What `related`, a small index and a large one say, which must be the same."""
    places = [one if isinstance(one, bytes | tuple) else encode(one, crs) for one in places]
    area = area if isinstance(area, bytes) else encode(area, crs)
    found, index = related(places, area, relation, crs), AreaIndex(crs)
    for item in range(4):
        index.add(item, area, relation)
        assert index.match(places) == dict.fromkeys(range(item + 1) if found else (), found)
    return found


def encode(place, crs=None):
    return encode_place(place, crs, "place")


def random_shape(rng, kinds=9):
    """On a small grid, where shapes often touch, share edges or are equal."""

    def point():
        return rng.randrange(7), rng.randrange(7)

    def square():
        x, y = point()
        return shapely.box(
            x, y, x + rng.choice((1, 3)), y + rng.choice((1, 3)), ccw=rng.random() < 0.5
        )

    def line():
        x, y = point()
        return shapely.LineString([(x, y), (x + 2, y), (x + 2, y + rng.choice((-2, 2)))])

    makers = [
        lambda: shapely.Point(point()),
        square,
        line,
        lambda: shapely.MultiPoint([point() for _ in range(rng.randint(1, 3))]),
        lambda: shapely.MultiLineString([line(), line()]),
        lambda: shapely.box(-1, -1, 10, 10).difference(square()),
        lambda: shapely.MultiPolygon([square(), square()]),
        lambda: shapely.segmentize(square(), 0.25),
        lambda: shapely.GeometryCollection([random_shape(rng, 3) for _ in range(3)]),
    ]
    return rng.choice(makers[:kinds])()


def random_place(rng):
    """As it travels, and as shapely should judge it."""
    shape = random_shape(rng)
    place = encode(shapely.force_3d(shape, rng.random()) if rng.random() < 0.2 else shape)
    polygons = [part for part in shapely.get_parts(shape) if part.area]
    if len(polygons) < 2:
        return place, shape
    # GEOS misjudges some polygons that overlap, even in a collection.
    united = shapely.union_all(polygons)
    others = [part for part in shape.geoms if not part.area]
    return place, shapely.GeometryCollection([united, *others]) if others else united


@pytest.mark.parametrize("relation", RELATIONS)
def test_every_relation_agrees_with_shapely(relation) -> None:
    rng = random.Random(relation)
    everything = [random_place(rng) for _ in range(90)]
    places, shapes = zip(*everything, strict=True)
    matches = 0
    for area, shape in everything:
        expected = [at for at, one in enumerate(shapes) if getattr(shapely, relation)(one, shape)]
        assert related(places, area, relation, None) == expected, shape.wkt
        matches += len(expected)
    assert matches > 20


@pytest.mark.parametrize("seed", range(3))
def test_the_index_agrees_with_shapely_while_areas_come_and_go(seed) -> None:
    rng, index, areas = random.Random(seed), AreaIndex(None), {}
    for size in (1, 2, 150, 40, 100, 0, 5):
        while len(areas) != size:
            if len(areas) > size or (areas and rng.random() < 0.2):
                item = rng.choice(list(areas))
                index.remove(item)
                del areas[item]
            else:
                (area, shape), relation, item = random_place(rng), rng.choice(RELATIONS), object()
                index.add(item, area, relation)
                areas[item] = shape, getattr(shapely, relation)
        places, shapes = zip(*(random_place(rng) for _ in range(40)), strict=True)
        expected = {
            item: [at for at, one in enumerate(shapes) if holds(one, shape)]
            for item, (shape, holds) in areas.items()
        }
        assert index.match(places) == {item: rows for item, rows in expected.items() if rows}
        assert (len(index), index.match([])) == (size, {})


def star(rng, x, y, size):
    """A polygon of a few corners, which is seldom convex."""
    count = rng.randint(3, 14)
    corners = [
        (2 * math.pi * (at + 0.4 * rng.random()) / count, size * rng.uniform(0.2, 1))
        for at in range(count)
    ]
    ring = [(x + far * math.cos(angle), y + far * math.sin(angle)) for angle, far in corners]
    return shapely.Polygon(ring[:: rng.choice((1, -1))])


@pytest.mark.parametrize("relation", ["intersects", "within", "covered_by", "disjoint"])
@pytest.mark.parametrize(("origin", "size"), [(0, 1), (0, 1e-6), (5e6, 10), (9e8, 1)])
def test_points_on_and_beside_the_edges_of_small_polygons(relation, origin, size) -> None:
    rng, index = random.Random(relation), AreaIndex("floor")
    shapes = [star(rng, origin, origin, size) for _ in range(30)]
    for item, shape in enumerate(shapes):
        index.add(item, encode(shape, "floor"), relation)
    corners = shapely.get_coordinates(shapes)
    on_edges = corners[:-1] + (corners[1:] - corners[:-1]) * 0.3
    level = corners + np.array([size / 10, 0])
    points = np.vstack([corners, on_edges, np.nextafter(on_edges, np.inf), level])
    holds = getattr(shapely, relation)(shapely.points(points), np.array(shapes)[:, None])
    expected = {item: row.nonzero()[0].tolist() for item, row in enumerate(holds)}
    assert index.match(list(map(tuple, points.tolist()))) == expected


@pytest.mark.parametrize(
    ("crs", "x", "y", "size"),
    [
        (None, 0, 60, 0.01),
        (None, 179.989, -5, 0.01),
        ("floor", 0, 0, 900),
        ("EPSG:3857", 0, 7e6, 900),
    ],
)
def test_one_point_reaches_what_its_circle_intersects(crs, x, y, size) -> None:
    rng, verdicts = random.Random(1), []
    for _ in range(200):
        area = encode(star(rng, x, y, size) if rng.random() < 0.8 else Circle((x, y), 500), crs)
        point = x + rng.uniform(-size, size), y + rng.uniform(-size, size)
        radius = rng.choice([0, 100, 400])
        circle = encode(Circle(point, radius), crs) if radius else point
        verdicts.append(reaches(*point, radius, area, crs))
        assert verdicts[-1] == bool(related([circle], area, "intersects", crs))
    assert 30 < sum(verdicts) < 170


@pytest.mark.parametrize("spread", [0, 100], ids=["all alike", "scattered"])
def test_the_tree_finds_every_overlap_as_it_grows_and_shrinks(spread) -> None:
    rng, tree = np.random.default_rng(1), RTree()
    corners = rng.integers(spread + 1, size=(2000, 2))
    boxes = np.hstack([corners, corners + rng.integers(4, size=(2000, 2))]).astype(float)
    is_in, asked = np.zeros(2000, bool), boxes[:300] + 2
    overlap = ((asked[:, None, :2] <= boxes[:, 2:]) & (boxes[:, :2] <= asked[:, None, 2:])).all(2)
    for share in (1, 0.5, 0.01, 0.7, 0, 0.1):
        for number in rng.permutation((is_in != (rng.random(2000) < share)).nonzero()[0]).tolist():
            tree.remove(number) if is_in[number] else tree.add(number, tuple(boxes[number]))
            is_in[number] ^= True
        rows, numbers = tree.search(asked)
        assert np.array_equal(np.sort(rows * 2000 + numbers), np.flatnonzero(overlap & is_in))
        assert np.array_equal(rows, np.sort(rows))


@pytest.mark.parametrize("start", [3, 4], ids=["overlapping", "sharing an edge"])
@pytest.mark.parametrize("kind", [shapely.MultiPolygon, shapely.GeometryCollection])
def test_the_parts_of_an_area_count_as_one(kind, start) -> None:
    area = kind([shapely.box(0, 0, 4, 4), shapely.box(start, 0, 8, 4)])
    assert verdicts([(4.0, 2.0), (3.5, 2.0), box(1, 1, 7, 3)], area, "within") == [0, 1, 2]
    assert verdicts([area], box(0, 0, 8, 4), "equals") == [0]


def test_a_part_is_within_a_collection_whose_parts_overlap() -> None:
    parts = [shapely.box(3, 0, 6, 3), shapely.box(1, 4, 4, 7), shapely.box(3, 3, 4, 6)]
    assert verdicts(parts, shapely.GeometryCollection(parts), "within") == [0, 1, 2]


def test_a_ring_that_touches_itself_makes_a_hole() -> None:
    ring = [[0, 0], [4, 0], [2, 4], [6, 4], [4, 0], [8, 0], [8, 8], [0, 8], [0, 0]]
    area = {"type": "Polygon", "coordinates": [ring]}
    assert verdicts([(4.0, 3.0), (4.0, 6.0), box(3.9, 2, 4.1, 3)], area, "intersects") == [1]


def scribble(points: int) -> dict:
    rng = random.Random(0)
    return {
        "type": "LineString",
        "coordinates": [[rng.random(), rng.random()] for _ in range(points)],
    }


FAULTY = {
    "empty": b"",
    "garbage": b"\xc1\xff\x00",
    "cut short": SQUARE[:-3],
    "deep": b"\x91" * 1000 + b"\x00",
    "too large": bytes(MAX_LOCATION_BYTES + 1),
    "NaN": (math.nan, 1.0),
    "infinite": (1.0, math.inf),
    "out of range": (1.0, 999.0),
} | {
    name: msgspec.msgpack.encode(value)
    for name, value in {
        "number": 7,
        "no type": {"type": [], "coordinates": [1, 1]},
        "no coordinates": {"type": "Polygon"},
        "text": {"type": "Point", "coordinates": ["1", "1"]},
        "NaN in a line": {"type": "LineString", "coordinates": [[1, 1], [math.nan, 2]]},
        "bow tie": {"type": "Polygon", "coordinates": [[[0, 0], [2, 2], [2, 0], [0, 2], [0, 0]]]},
        "negative radius": {"type": "Circle", "coordinates": [1, 1], "radius": -1},
        "scribble": scribble(1000),
    }.items()
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_location_matches_nothing_and_spoils_no_other(name) -> None:
    places = [FAULTY[name], (1.0, 1.0, 30.0), FAULTY[name], (9.0, 9.0)]
    assert verdicts(places, SQUARE, "intersects") == [1]
    assert verdicts(places, SQUARE, "disjoint") == [3]


def test_damaged_locations_never_raise() -> None:
    rng, places = random.Random(0), []
    while len(places) < 500:
        if isinstance(place := random_place(rng)[0], bytes):
            at = rng.randrange(len(place))
            places.append(place[:at] + rng.randbytes(1) + place[at + 1 :])
    for relation in RELATIONS:
        related(places, SQUARE, relation, None)
