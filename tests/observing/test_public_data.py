"""A day of Austin's buses, across two nodes, against a plain loop over shapely."""

import csv
import gzip
from datetime import datetime

import pytest
import shapely

from nexusnotify import NotificationReceiver, NotificationSource
from nexusnotify.spatial import Zones
from nexusnotify_tools.processes import local_cluster
from tests.files.test_public_data import DATA
from tests.support import drain, take, virtual

BUSES = DATA / "austin-buses" / "2016-02-07.csv.gz"
FENCES = {
    "downtown": shapely.box(-97.7551, 30.2601, -97.7351, 30.2801),
    "campus": shapely.Point(-97.737, 30.285).buffer(0.009),
    "south": shapely.Point(-97.77, 30.22).buffer(0.03) - shapely.Point(-97.77, 30.22).buffer(0.01),
}


def unsorted_positions() -> list[tuple[datetime, str, tuple[float, float]]]:
    with gzip.open(BUSES, "rt") as file:
        return [
            (
                datetime.fromisoformat(row["timestamp"]),
                row["vehicle_id"],
                (float(row["longitude"]), float(row["latitude"])),
            )
            for row in csv.DictReader(file)
        ]


def positions() -> list[tuple[datetime, str, tuple[float, float]]]:
    return sorted(unsorted_positions(), key=lambda row: row[0])


def visits(rows) -> list[tuple[datetime, str, str, str]]:
    found = []
    for zone, fence in FENCES.items():
        inside = {}
        hits = shapely.intersects_xy(fence, [place for _, _, place in rows])
        for (time, bus, _), hit in zip(rows, hits, strict=True):
            if hit != inside.get(bus, False):
                found.append((time, bus, zone, "enter" if hit else "leave"))
            inside[bus] = hit
    return sorted(found)


@pytest.mark.skipif(not BUSES.exists(), reason="the public data is not here")
async def test_the_buses_enter_and_leave_alike_when_the_observers_node_is_killed(tmp_path) -> None:
    rows, gaps = positions(), []
    expected = visits(rows)
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": fence.__geo_interface__}
        for name, fence in FENCES.items()
    ]
    async with (
        local_cluster(2) as nodes,
        NotificationSource(nodes[0].url) as source,
        NotificationReceiver(nodes[1].url) as receiver,
    ):
        zones = Zones({"type": "FeatureCollection", "features": features})
        observation = await receiver.observe(
            "bus", zones, checkpoint=tmp_path / "state", on_gap=gaps.append
        )
        for number, (time, bus, place) in enumerate(rows):
            await source.publish("bus", key=bus, time=time, location=place)
            if number == len(rows) // 2:
                got = await take(observation, 100)
                await nodes[1].kill()
        got += await take(observation, len(expected) - len(got))
        assert (gaps, sum(observation.skipped.values())) == ([], 0)
    assert len(expected) > 1000
    assert sorted((n.time, n.key, n.data["zone"], n.data["kind"]) for n in got) == expected


@pytest.mark.skipif(not BUSES.exists(), reason="the public data is not here")
@virtual
async def test_the_unsorted_file_gives_the_visits_of_the_sorted_one(cluster) -> None:
    node, gaps = await cluster.node(), []
    observation = await cluster.receiver(node).observe("bus", Zones(FENCES), on_gap=gaps.append)
    source = cluster.source(node)
    for time, bus, place in unsorted_positions():
        await source.publish("bus", key=bus, time=time, location=place)
    got = [(n.time, n.key, n.data["zone"], n.data["kind"]) for n in await drain(observation, 5)]
    assert (sorted(got), gaps) == (visits(positions()), [])
