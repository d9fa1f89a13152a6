"""Fences as people draw them: with kinks, stray holes, radii, outlines and empty shapes."""

import json
import random

import msgspec
import pytest
import shapely

from nexusnotify import InvalidGeometry
from nexusnotify.errors import ProtocolError
from nexusnotify.geo import notes
from nexusnotify.geo.areas import related
from nexusnotify.geo.geometry import checked_geometry
from nexusnotify.model import geometry_of
from nexusnotify.selectors.filters import check_filter, new_filter
from nexusnotify.spatial import Crossing, MovingZones, Occupancy, Zones
from nexusnotify.wire.places import Filter
from nexusnotify_tools.cli.options import read_area
from tests.place.test_geometry import RING, SQUARE, features, polygon
from tests.place.test_subscribing import box, everything
from tests.spatial.walks import FLOOR, at, feature, path, run, told
from tests.support import drain, virtual


@pytest.fixture(autouse=True)
def _no_earlier_notes(monkeypatch) -> None:
    monkeypatch.setattr(notes, "_NOTES", notes.Notes())


def ring(*corners):
    return box(*corners)["coordinates"][0]


def lines(*paths):
    return {"type": "MultiLineString", "coordinates": list(paths)}


def collection(*members):
    return {"type": "FeatureCollection", "features": list(members)}


POINT = {"type": "Point", "coordinates": [4, 4]}
BOW_TIE = polygon([[0, 0], [8, 8], [8, 0], [0, 8], [0, 0]])
OUTLINE = {"type": "LineString", "coordinates": RING}
LOOP = [[0, 0], [6, 0], [6, 6], [2, 6], [2, 2], [8, 2], [8, 8], [0, 8], [0, 0]]
# Each fence, with points that are inside it and points that are not.
DRAWN = {
    "bow tie": (BOW_TIE, [(1, 4), (7, 4)], [(4, 1)]),
    "loop": (polygon(LOOP), [(1, 1), (4, 4), (7, 7)], [(7, 1)]),
    "stray hole": (polygon(RING, ring(20, 20, 22, 22)), [(1, 1), (21, 21)], [(15, 15)]),
    "hole first": (polygon(ring(3, 3, 5, 5), RING), [(1, 1)], [(4, 4)]),
    "hole that sticks out": (polygon(RING, ring(5, 3, 10, 5)), [(1, 1)], [(6, 4), (9.5, 4)]),
    "island": (polygon(RING, ring(1, 1, 8, 8), ring(3, 3, 5, 5)), [(0.5, 1), (4, 4)], [(2, 2)]),
    "ring drawn twice": (polygon(RING, RING[::-1]), [(4, 4)], [(10, 10)]),
    "collapsed hole": (polygon(RING, [[1, 1], [2, 2], [1, 1]]), [(1.5, 1.5)], [(10, 10)]),
    "outline": (OUTLINE, [(4, 4)], [(10, 10)]),
    "outline with a kink": (lines(*BOW_TIE["coordinates"]), [(1, 4)], [(4, 1)]),
    "outline in pieces": (lines(RING[:3], RING[:1:-1]), [(4, 4)], [(10, 10)]),
    "outline with a hole": (lines(ring(3, 3, 5, 5), RING), [(1, 1)], [(4, 4)]),
    "radius": (feature(POINT, radius=2), [(5.9, 4)], [(6.1, 4)]),
    "radius as text": (feature(POINT, RADIUS="2"), [(5.9, 4)], [(6.1, 4)]),
    "radius in the geometry": (POINT | {"radius": 2}, [(5.9, 4)], [(6.1, 4)]),
    "radius with a unit": (feature(POINT, radius="10 ft"), [(7, 4)], [(7.1, 4)]),
    "unit in the name": (feature(POINT, radius_km=0.002), [(5.9, 4)], [(6.1, 4)]),
    "unit beside it": (feature(POINT, radius=0.002, units="kilometers"), [(5.9, 4)], [(6.1, 4)]),
    "radius of many points": (
        feature({"type": "MultiPoint", "coordinates": [[0, 0], [], [9, 9]]}, radius=2),
        [(1, 1), (8, 8)],
        [(4, 4)],
    ),
    "radius of a polygon": (feature(SQUARE, radius=100), [(4, 4)], [(10, 10)]),
    "quoted": (box("0", "0", "9", "9"), [(4, 4)], [(10, 10)]),
}


@pytest.mark.parametrize("name", DRAWN)
def test_an_area_and_a_zone_hold_what_was_drawn(name) -> None:
    fence, inside, outside = DRAWN[name]
    points, expected = inside + outside, list(range(len(inside)))
    filter = new_filter(fence, "intersects", FLOOR, None, ())
    check_filter(filter)
    assert new_filter(geometry_of(filter.area), "intersects", FLOOR, None, ()) == filter
    assert related(points, filter.area, "intersects", FLOOR) == expected
    found = run(Zones(fence, crs=FLOOR), [at(str(n), 0, *one) for n, one in enumerate(points)])
    assert [int(one.key) for one in found] == expected


def test_whatever_is_mended_passes_the_nodes_check() -> None:
    rng = random.Random(1)
    for _ in range(150):
        corners = [[[rng.randrange(6) / 7, rng.randrange(6) / 7] for _ in range(7)] for _ in "abc"]
        rings = [[*one, one[0]] for one in corners]
        for fence in (polygon(*rings), lines(*rings)):
            check_filter(new_filter(fence, "within", None, None, ()))


def test_a_node_mends_nothing(caplog) -> None:
    sent = msgspec.msgpack.encode(BOW_TIE)
    with pytest.raises(ProtocolError, match="crosses itself"):
        check_filter(Filter(sent))
    assert related([sent], (1.0, 4.0), "intersects", None) == []
    assert not caplog.messages


def test_a_note_names_the_feature_once(caplog) -> None:
    districts = collection(feature(SQUARE, name="west"), feature(BOW_TIE, name="east"))
    for _ in range(2):
        assert Zones(districts).names == ["west", "east"]
        new_filter(districts, "intersects", None, None, ())
    assert caplog.messages == [
        f"{root}.features[1].geometry.coordinates ('east') crosses itself at [4, 4], and was mended"
        for root in ("geojson", "area")
    ]


def test_notes_do_not_flood_the_log(caplog) -> None:
    book = notes.Notes()
    for number in range(1000):
        book.add(str(number), 1)
    book.add("0", 62)
    assert len(caplog.messages) == notes.MAX_NOTES + 2
    assert "more are left out" in caplog.messages[-2]


@pytest.mark.parametrize("make", [Zones, lambda fences: Occupancy(fences, 60)])
def test_a_zone_with_no_inside_is_refused_by_name(make) -> None:
    there_and_back = lines([[0, 0], [1, 1], [2, 2], [0, 0]])
    for hollow in (POINT, lines(RING[:3]), there_and_back):
        with pytest.raises(InvalidGeometry, match=r"the zone 'gate' .* has no inside"):
            make([feature(SQUARE, name="yard"), feature(hollow, name="gate", radius=None)])
    make([feature(SQUARE, name="yard"), feature(POINT, name="yard")])


@pytest.mark.parametrize("radius", [-1, "wide", "3 parsecs", True, [1], 10**400])
def test_a_radius_that_is_no_length_is_refused(radius) -> None:
    with pytest.raises(InvalidGeometry, match="radius"):
        Zones(feature(POINT, radius=radius))


def test_an_empty_zone_is_left_out_with_a_note(caplog) -> None:
    assert Zones({"yard": SQUARE, "gone": shapely.Polygon()}).names == ["yard"]
    assert caplog.messages == ["geojson['gone'] ('gone') is empty, and was left out"]
    with pytest.raises(InvalidGeometry, match="is empty"):
        Zones(features(polygon()))


def test_a_closed_line_stays_a_line_where_one_is_meant() -> None:
    assert geometry_of(new_filter(OUTLINE, "crosses", None, None, ()).area) == OUTLINE
    assert told(run(Crossing(OUTLINE), path((-1, 4), (1, 4)))) == ["cross a 5"]
    assert told(run(Crossing([["0", "0"], ["0", "9"]]), path((-1, 4), (1, 4)))) == ["cross a 5"]


def test_a_moving_shape_may_be_an_outline() -> None:
    found = run(MovingZones(OUTLINE, of="b", crs=FLOOR), [at("b", 0, 50, 50), at("a", 1, 54, 54)])
    assert told(found) == ["enter a 1"]


@virtual
async def test_subscribe_move_and_advertise_take_what_was_drawn(cluster) -> None:
    here, there = await cluster.nodes(2)
    source, depot = cluster.source(here), feature(POINT, radius=300)
    subscription = await cluster.receiver(there).subscribe("*", area=OUTLINE)
    await source.advertise("near", area=depot)
    for area in (depot, BOW_TIE, None):
        await source.publish("near", "depot", location=("4.001", "4"))
        await source.publish("far", "west", location=(1, 4))
        await source.publish("far", "south", location=(4, 1))
        await source.flush()
        if area:
            await subscription.move(area)
    assert await everything(subscription) == ["depot", "west", "south", "depot", "depot", "west"]


@virtual
async def test_a_location_is_mended_and_an_empty_one_is_none(cluster) -> None:
    (node,) = await cluster.nodes(1)
    source, subscription = cluster.source(node), await cluster.receiver(node).subscribe("*")
    await source.advertise("bounded", area=SQUARE)
    for event in ("plain", "bounded"):
        for location in (BOW_TIE, shapely.Point(), OUTLINE, feature(POINT, radius=5)):
            await source.publish(event, location=location)
    found = [one.location and one.location["type"] for one in await drain(subscription, 3)]
    assert found == ["MultiPolygon", None, "LineString", "Point"] * 2


@pytest.mark.parametrize("content", [POINT, collection(feature(SQUARE), feature(POINT))])
def test_an_area_file_with_no_inside_gets_one_note(content, tmp_path, caplog) -> None:
    (tmp_path / "area").write_text(json.dumps(content))
    read_area(str(tmp_path / "area"), None, "covers")
    assert not caplog.messages
    area = read_area(str(tmp_path / "area"), None)
    new_filter(area, "intersects", None, None, ())
    (said,) = caplog.messages
    assert "is a Point, which has no inside" in said
    assert checked_geometry(area, None, "area") == area
