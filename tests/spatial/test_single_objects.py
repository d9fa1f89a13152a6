"""Crossing, Speed, Heading and Updates, fed directly."""

import itertools

import pytest
import shapely

from nexusnotify.spatial import Crossing, Heading, Speed, Updates
from tests.spatial.walks import FLOOR, at, path, run, told, wander, when

NORTHWARDS = [(0, -10), (0, 10)]
WAYS = {
    "over": ([(-1, 0), (3, 0)], ["2.5 left_to_right"]),
    "back": ([(1, 0), (-1, 0)], ["5 right_to_left"]),
    "past the end": ([(-1, 11), (1, 11)], []),
    "by a sample on it": ([(-1, 0), (0, 0), (1, 0)], ["10 left_to_right"]),
    "back by a sample on it": ([(1, 0), (0, 0), (-1, 0)], ["10 right_to_left"]),
    "along it and over": ([(-1, 0), (0, 0), (0, 0), (0, 3), (1, 3)], ["30 left_to_right"]),
    "touch from the left": ([(-1, 0), (0, 0), (0, 1), (-1, 0)], []),
    "touch from the right": ([(1, 0), (0, 0), (1, 0)], []),
    "start on it, go left": ([(0, 0), (0, 1), (-1, 0)], []),
    "start on it, go right": ([(0, 0), (1, 0)], []),
}


def crossings(line, points, **options):
    found = told(run(Crossing(line, **options), path(*points)), "direction")
    return [one.removeprefix("cross a ") for one in found]


@pytest.mark.parametrize("way", WAYS)
def test_a_line_is_crossed_once_or_not_at_all(way) -> None:
    points, expected = WAYS[way]
    assert crossings(NORTHWARDS, points) == expected


def test_a_corner_is_one_crossing_and_a_graze_is_none() -> None:
    tent = [(-1, -1), (0, 0), (1, -1)]
    assert crossings(tent, [(0, 1), (0, -1)]) == ["5 left_to_right"]
    assert crossings(tent, [(-1, 0), (1, 0)]) == crossings(tent, [(-3, 0.0), (7, 0.0)]) == []
    assert crossings(tent, [(-1, -0.5), (1, -0.5)]) == ["2.5 left_to_right", "7.5 right_to_left"]


@pytest.mark.parametrize("seed", range(3))
def test_crossings_of_a_ring_tell_inside_from_outside(seed) -> None:
    ring = [(4, 4), (4, 16), (10, 10), (16, 16), (16, 4), (4, 4)]  # clockwise: inside is right
    area, detector, inside = shapely.Polygon(ring), Crossing(ring, crs=FLOOR), None
    for one in [at("o0", -1, 0, 0), *wander(seed, 400, objects=1)]:
        for crossing in detector.update(one):
            assert inside != (crossing.data["direction"] == "left_to_right")
            inside = not inside
        point = shapely.Point(one.x, one.y)
        assert area.touches(point) or bool(inside) == area.contains(point)


def test_a_hop_over_the_antimeridian_takes_the_short_way() -> None:
    lines = {
        name: {"type": "LineString", "coordinates": [(x, -10), (x, 10)]}
        for name, x in [("greenwich", 0), ("date", 180), ("beyond", -179.5)]
    }
    found = run(Crossing(lines), path((179, 0), (-179, 0)))
    assert told(found, "line") == ["cross a 5 date", "cross a 7.5 beyond"]
    assert found[1].location == (-179.5, 0)
    for middle in itertools.product([180, -180], repeat=2):
        points = [(179, 0), *((x, 0) for x in middle), (-179, 0)]
        assert crossings(lines["date"], points) == ["20 left_to_right"]
    assert crossings([(-180, 0), (180, 0)], [(179, 1), (-179, -1)]) == ["5 left_to_right"]


def test_a_direction_selects_and_a_time_out_breaks_the_way() -> None:
    there_and_back = [(-1, 0), (1, 0), (-1, 0)]
    assert crossings(NORTHWARDS, there_and_back, direction="right_to_left") == ["15 right_to_left"]
    assert crossings(NORTHWARDS, there_and_back, timeout=9) == []


def along(*xs):
    return path(*((x, 0) for x in xs))


def test_speed_starts_and_stops() -> None:
    walk = along(0, 10, 110, 210, 260, 260)
    assert told(run(Speed(above=5, crs=FLOOR), walk), "speed") == [
        "start a 20 10.0",
        "stop a 40 5.0",
    ]
    assert told(run(Speed(below=1, crs=FLOOR), walk)) == ["start a 50"]
    assert told(run(Speed(above=2, below=6, crs=FLOOR), walk)) == ["start a 40", "stop a 50"]


def test_speed_is_geodesic_and_equal_times_give_none() -> None:
    speed = Speed(above=1, timeout=60)
    found = run(speed, [at("a", 0, 179.999, 0), at("a", 0, 0, 0), at("a", 10, -179.999, 0)])
    assert [one.data for one in found] == [pytest.approx({"speed": 22.2639, "bearing": 90})]
    assert told(speed.advance(when(71)), "reason") == ["stop a 70 timeout"]


def test_a_window_smooths_a_jump() -> None:
    assert run(Speed(above=5, window=30, crs=FLOOR), along(0, 100, 0, 10, 110, 20, 30)) == []


def test_a_heading_wraps_round_north_and_standing_has_none() -> None:
    walk = path((0, 0), (-1, 10), (0, 20), (0, 20), (0, 21), (0, 0))
    found = run(Heading("north", tolerance=10, min_speed=0.5, crs=FLOOR), walk)
    assert told(found) == ["start a 10", "stop a 30"]


def test_updates_come_by_interval_or_distance_from_the_last_one_given() -> None:
    def seconds(**options):
        found = run(Updates(crs=FLOOR, **options), along(0, 3, 6, 6, 6, 6, 12))
        return [int(one.split()[-1]) for one in told(found)]

    assert seconds(interval=30) == [0, 30, 60]
    assert seconds(distance=5) == [0, 20, 60]
    assert seconds(interval=30, distance=5) == [0, 20, 50, 60]
    assert Updates(interval=1).update(at("a", 0, 1, 2, data=7))[0].data == {"data": 7}
