"""Frames: what a `crs` names, and that a metre is a metre on the ground in each."""

import subprocess
import sys

import pytest
from pyproj import Geod, Transformer

from nexusnotify import InvalidGeometry, Notification
from nexusnotify.geo import notes
from nexusnotify.geo.geometry import encode_location, normal_crs
from nexusnotify.processing.packing import packed, unpacked
from nexusnotify.query.plan import fingerprint
from nexusnotify.query.sql.parser import parse
from nexusnotify.selectors.filters import new_filter
from nexusnotify.spatial import Circle, Heading, MovingZones, Proximity, Speed, Zones
from tests.place.test_geometry import SQUARE, features, named
from tests.place.test_subscribing import box, everything
from tests.spatial.walks import at, path, run, told
from tests.support import drain, virtual

SPELLINGS = {
    None: [
        *("EPSG:4326", "wgs84", "EPSG:4269", "epsg:4258", "urn:ogc:def:crs:EPSG::4269", "NAD83"),
        *("http://www.opengis.net/def/crs/EPSG/0/4258", "urn:ogc:def:crs:OGC:1.3:CRS83", "ETRS89"),
        *("EPSG:7844", "EPSG:4326+5773", "+proj=longlat +datum=WGS84", "+init=epsg:4269"),
    ],
    "EPSG:27700": ["epsg:27700", " EPSG 27700", "EPSG_27700", "urn:ogc:def:crs:EPSG:6.6:27700"],
    "EPSG:3857": ["EPSG:900913", "esri:102100", "Web Mercator"],
    "EPSG:4267": ["nad27"],
    "EPSG:4121": ["epsg:4121"],  # the ellipsoid of WGS 84, 200 m away
    'LOCAL_CS["mine",UNIT["metre",1]]': [],
    **{own: [own] for own in ("floor-2", "Floor-2", "site:12", "Amersfoort", "2", "physics[2]")},
}
# A place where each is used.
FRAMES = {
    "EPSG:4269": (-97.74, 30.27),
    "EPSG:4267": (-97.74, 30.27),  # degrees on another datum
    "EPSG:4807": (2.35, 48.85),  # grads from Paris
    "EPSG:2263": (-73.98, 40.75),  # feet
    "EPSG:3857": (10.75, 59.91),  # a metre of the map is half a metre here
    "EPSG:3413": (0.0, 89.999),
    "EPSG:2053": (29.0, -26.0),  # x runs west, and y south
    "EPSG:31467": (9.0, 50.0),  # north comes first in its definition
    "EPSG:27700": (-0.12, 51.5),
}


def away(crs, metres, bearing=90):
    lon, lat, _ = Geod(ellps="WGS84").fwd(*FRAMES[crs], bearing, metres)
    return Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(lon, lat)


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_one_name(name) -> None:
    assert {normal_crs(one) for one in (name, *SPELLINGS[name])} == {name}


@pytest.mark.parametrize("crs", ["EPSG:99999", "EPSG:4978", "EPSG:5703", "+proj=nothing"])
def test_an_unknown_code_and_what_is_no_map_are_refused(crs) -> None:
    with pytest.raises(InvalidGeometry, match=r"is no (system|map)"):
        Zones(SQUARE, crs=crs)


def test_a_bare_number_is_an_own_name_with_a_note(monkeypatch, caplog) -> None:
    monkeypatch.setattr(notes, "_NOTES", notes.Notes())
    assert normal_crs("2263") == "2263"
    assert "give 'EPSG:2263'" in caplog.text


@pytest.mark.parametrize("crs", FRAMES)
@virtual
async def test_a_radius_is_in_metres_on_the_ground(cluster, crs) -> None:
    here, there = await cluster.nodes(2)
    source, circle = cluster.source(here), Circle(away(crs, 0), 500)
    subscription = await cluster.receiver(there).subscribe("e", area=circle, crs=crs.lower())
    await source.advertise("e", crs=crs)
    for metres in (495, 505, 100_000):
        for bearing in (0, 90):
            await source.publish("e", metres, location=away(crs, metres, bearing))
    await source.flush()
    await subscription.move(Circle(away(crs, 0), 600))
    await source.publish("e", 590, location=away(crs, 590))
    await source.publish("e", 610, location=away(crs, 610))
    found = await drain(subscription, 3)
    assert [one.data for one in found] == [495, 495, 590]
    assert found[-1].location["coordinates"] == list(away(crs, 590))


@virtual
async def test_nad83_meets_wgs_84(cluster) -> None:
    (node,) = await cluster.nodes(1)
    subscription = await cluster.receiver(node).subscribe("e", area=SQUARE, crs="EPSG:4269")
    await cluster.source(node).publish("e", 1, location=(1, 1))
    assert await everything(subscription) == [1]


@pytest.mark.parametrize("crs", [one for one in FRAMES if one != "EPSG:3413"])
def test_detectors_measure_on_the_ground(crs) -> None:
    hop = path(away(crs, 0), away(crs, 100))
    assert run(Speed(above=1, crs=crs), hop)[0].data["speed"] == pytest.approx(10, rel=0.005)
    assert told(run(Heading("east", tolerance=3, crs=crs), hop)) == ["start a 10"]
    walk = [at("b", 0, *away(crs, 0))]
    walk += [at("a", n, *away(crs, m)) for n, m in enumerate((510, 490, 510, 610), 1)]
    assert told(run(Proximity(500, of="b", crs=crs), walk)) == ["enter a 2", "leave a 3"]
    carried = MovingZones(Circle((0, 0), 500), of="b", crs=crs)
    assert told(run(carried, walk)) == ["enter a 2", "leave a 3"]
    circle = Circle(away(crs, 0), 500)
    storm = at("b", 0, *away(crs, 0), location=encode_location(circle, normal_crs(crs)))
    assert told(run(MovingZones(crs=crs), [storm, *walk[1:]])) == ["enter a 2", "leave a 3"]
    assert told(run(Zones(circle, margin=100, crs=crs), walk[1:])) == ["enter a 2", "leave a 4"]


def test_what_is_off_the_map_is_refused() -> None:
    with pytest.raises(InvalidGeometry, match="the order is longitude, latitude"):
        encode_location((30.27, -97.74), "EPSG:4267")
    with pytest.raises(InvalidGeometry, match="passes the edge of the map"):
        new_filter(Circle((20_037_000, 0), 5000), "intersects", "EPSG:3857", None, ())


def test_a_files_own_crs_must_agree() -> None:
    for member, crs in [("EPSG:4269", None), (27700, "epsg:27700"), ("EPSG:4326", "floor")]:
        Zones(features(SQUARE, crs=named(member)), crs=crs)
    for member, crs in [("EPSG:4267", None), ("EPSG:2263", "EPSG:27700"), ("CRS84", "EPSG:3857")]:
        with pytest.raises(InvalidGeometry, match=f"crs is '{member}'"):
            Zones(features(SQUARE, crs=named(member)), crs=crs)


@pytest.mark.parametrize("crs", ["epsg:27700", "EPSG:4269", "EPSG:3857"])
@virtual
async def test_a_querys_checkpoint_is_named_by_the_frame_as_it_was_written(cluster, crs) -> None:
    (node,) = await cluster.nodes(1)
    sql, circle = "SELECT v FROM 'e'", Circle((1.0, 1.0), 500)
    query = await cluster.receiver(node).query(sql, area=circle, crs=crs)
    source = cluster.source(node)
    await source.advertise("e", crs=crs)
    await source.publish("e", {"v": 1}, location=(1, 1))
    area = encode_location(circle, "floor"), "intersects", crs
    (row,) = await drain(query, 3)
    assert row.event == f"query/{fingerprint(parse(sql)[0], area, [], None, False)}"


def test_a_stored_position_is_in_the_frame_that_its_name_now_gives() -> None:
    assert unpacked(packed(Notification("e", crs="epsg:27700"))).crs == "EPSG:27700"


def test_neither_a_floor_plan_nor_a_nodes_matching_loads_pyproj() -> None:
    sent = new_filter(Circle((0, 0), 5), "intersects", "EPSG:3857", None, ())
    code = f"""
import sys
from nexusnotify.geo.areas import related
from nexusnotify.selectors.filters import Filter, check_filter, new_filter
check_filter(Filter({sent.area!r}, crs="EPSG:3857"))
assert related([(1.0, 1.0), {sent.area!r}], {sent.area!r}, "intersects", "EPSG:3857") == [0, 1]
for crs in ("floor-2", "EPSG:4326"):
    new_filter({box(0, 0, 1, 1)}, "intersects", crs, None, ())
assert "pyproj" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
