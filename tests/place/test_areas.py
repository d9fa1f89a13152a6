"""Awkward areas and real ones, from `publish` to the application."""

import csv
import gzip
import json

import pytest
import shapely

from nexusnotify.spatial import Circle
from tests.files.test_public_data import DATA
from tests.place.test_circles import GEOD, around
from tests.place.test_subscribing import box, everything
from tests.support import virtual

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are absent")


async def delivered(cluster, locations, *areas, relation="intersects") -> list[list[int]]:
    """For each area, the indexes of the locations that reach it from another node."""
    here, there = await cluster.nodes(2)
    receiver, source = cluster.receiver(there), cluster.source(here)
    subscriptions = [await receiver.subscribe("e", area=one, relation=relation) for one in areas]
    for number, location in enumerate(locations):
        await source.publish("e", number, location=location)
    await source.flush()
    return [await everything(one) for one in subscriptions]


@virtual
async def test_an_area_crosses_the_antimeridian_only_if_it_is_split(cluster) -> None:
    split = shapely.MultiPolygon([shapely.box(170, -9, 180, 9), shapely.box(-180, -9, -170, 9)])
    points = [(179, 0), (-179, 0), (0, 0)]
    assert await delivered(cluster, points, split, box(170, -9, -170, 9)) == [[0, 1], [2]]


@virtual
async def test_what_is_in_a_hole_does_not_match(cluster) -> None:
    area = shapely.box(0, 0, 9, 9).difference(shapely.box(3, 3, 6, 6))
    lines = [shapely.LineString([(4, 4), end]) for end in ((5, 5), (8, 8))]
    assert await delivered(cluster, [(4, 4), (1, 1), *lines], area) == [[1, 3]]


@virtual
async def test_a_square_across_a_notch_is_not_within(cluster) -> None:
    area = shapely.box(0, 0, 9, 9).difference(shapely.box(4, 5, 5, 9))
    squares = [box(2, 2, 7, 7), box(2, 2, 4, 4)]
    assert await delivered(cluster, squares, area, relation="within") == [[1]]


@pytest.mark.parametrize("latitude", [0, 60, 85])
@virtual
async def test_a_circle_matches_what_geodesic_distance_says(cluster, latitude) -> None:
    circle = Circle((10, latitude), 50_000)
    points = [point for share in (1 - 1e-9, 1, 1 + 1e-9) for point in around(circle, share, 37)]
    inside = [at for at, one in enumerate(points) if GEOD.inv(*one, 10, latitude)[2] <= 50_000]
    assert await delivered(cluster, points, circle) == [inside]


def features_in(*paths) -> list[dict]:
    return [one for path in paths for one in json.loads(path.read_bytes())["features"]]


@needs_data
@virtual
async def test_londons_collisions_reach_their_postcode_districts(cluster) -> None:
    districts = features_in(*sorted((DATA / "london" / "postcodes").glob("*.geojson")))
    with gzip.open(DATA / "london" / "collisions.csv.gz", "rt") as file:
        points = [(float(row["longitude"]), float(row["latitude"])) for row in csv.DictReader(file)]
    found = await delivered(cluster, points, *districts)
    assert (len(found), sum(map(len, found))) == (330, 20_818)


@needs_data
@virtual
async def test_earthquakes_fall_in_the_right_countries(cluster) -> None:
    countries = features_in(DATA / "world" / "countries.geojson")
    quakes = features_in(DATA / "world" / "earthquakes.geojson")
    points = [shapely.geometry.shape(one["geometry"]) for one in quakes]
    expected = [
        shapely.intersects(points, shapely.geometry.shape(one["geometry"])).nonzero()[0].tolist()
        for one in countries
    ]
    assert (len(countries), any(expected)) == (177, True)
    assert await delivered(cluster, quakes, *countries) == expected
