"""Zones and Occupancy, fed directly."""

import json
import random

import pyproj
import pytest
import shapely

from nexusnotify import InvalidArgument, InvalidGeometry, LimitExceeded
from nexusnotify.spatial import Circle, Occupancy, Zones, arguments, occupancy
from tests.spatial.walks import FLOOR, at, feature, path, rectangle, run, told, wander, when

WEST, EAST = rectangle(0, 0, 10, 10), rectangle(11, 0, 20, 10)
IN_WEST, IN_EAST, OUT = (5, 5), (15, 5), (50, 50)


def collection(*features):
    return {"type": "FeatureCollection", "features": list(features)}


def test_an_object_first_seen_inside_enters_and_leaves_come_before_enters() -> None:
    found = run(Zones({"west": WEST, "east": EAST}), path(IN_WEST, IN_WEST, IN_EAST, OUT))
    assert told(found, "zone") == [
        "enter a 0 west",
        "leave a 20 west",
        "enter a 20 east",
        "leave a 30 east",
    ]
    assert (found[1].data, found[1].location) == ({"zone": "west"}, IN_EAST)


FORMS = {
    "geometry": ((WEST,), ["zone-1"]),
    "named geometry": ((WEST, "depot"), ["depot"]),
    "circle": ((Circle(IN_WEST, 100),), ["zone-1"]),
    "shapely": (([shapely.box(0, 0, 9, 9), EAST],), ["zone-1", "zone-2"]),
    "mapping": (({"type": WEST, "b": [EAST, None]},), ["type", "b"]),
    "property": (([feature(WEST, code=7, name="x")], "code"), ["7"]),
    "other case": ((feature(WEST, NAME="x"),), ["x"]),
    "id": (([{**feature(WEST), "id": 3, "properties": None}, feature(EAST)],), ["3", "zone-1"]),
    "null": ((collection(feature(None, name="x"), feature(WEST, name="y")),), ["y"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_fences_are_read_in_any_form(form) -> None:
    given, names = FORMS[form]
    zones = Zones(*given)
    assert zones.names == names
    assert told(zones.update(at("a", 0, *IN_WEST)), "zone") == [f"enter a 0 {names[0]}"]


def test_features_that_share_a_name_are_one_zone() -> None:
    zones = Zones(collection(feature(WEST, name="z"), feature(EAST, name="z")))
    assert told(run(zones, path(IN_WEST, IN_EAST, OUT))) == ["enter a 0", "leave a 20"]


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_a_loop_over_shapely(seed) -> None:
    rng = random.Random(seed)
    shapes = {}
    for number in range(30):
        x, y, size = rng.randrange(16), rng.randrange(16), rng.randint(3, 8)
        hole = shapely.box(x + 1, y + 1, x + 2.5, y + 2.5)
        shapes[f"z{number}"] = shapely.box(x, y, x + size, y + size).difference(hole)
    positions, expected, inside = wander(seed, 300), [], {}
    for one in positions:
        point = shapely.Point(one.x, one.y)
        now = {name for name, shape in shapes.items() if shape.intersects(point)}
        before, inside[one.key] = inside.get(one.key, set()), now
        expected += [("leave", one.key, one.time, zone) for zone in sorted(before - now)]
        expected += [("enter", one.key, one.time, zone) for zone in sorted(now - before)]
    zones = Zones(shapes)
    found = run(zones, positions[:250]) + [d for one in positions[250:] for d in zones.update(one)]
    assert [(one.kind, one.key, one.time, one.data["zone"]) for one in found] == expected


@pytest.mark.parametrize("latitude", [0, 60, 85])
@pytest.mark.parametrize("round_", [False, True], ids=["polygon", "circle"])
def test_a_margin_is_in_metres_on_the_ground(latitude, round_) -> None:
    def east(metres):
        return pyproj.Geod(ellps="WGS84").fwd(0, latitude, 90, metres)[:2]

    fence = Circle(east(-500), 500) if round_ else rectangle(-1, latitude - 1, 0, latitude + 1)
    found = run(Zones(fence, margin=20), path(*map(east, [5, -1, 19.5, 20.5, 5])))
    assert told(found) == ["enter a 10", "leave a 30"]


def test_dwell_fires_by_the_clock_and_ignores_short_visits_and_absences() -> None:
    zones = Zones(WEST, dwell=15)
    assert run(zones, path(IN_WEST, OUT, IN_WEST)) == []
    assert told(zones.advance(when(36))) == ["enter a 35"]
    later = [at("a", 40, *OUT), at("a", 50, *IN_WEST), at("a", 60, *OUT), at("a", 75, *OUT)]
    assert told(run(zones, later)) == ["leave a 75"]


def test_a_time_out_needs_more_than_that_silence_and_no_clock() -> None:
    zones = Zones(WEST, timeout=10)
    assert told(run(zones, path(IN_WEST, IN_WEST)) + zones.advance(when(20))) == ["enter a 0"]
    found = zones.update(at("a", 21, *IN_WEST))
    assert told(found, "reason") == ["leave a 20 timeout", "enter a 21"]


def test_an_object_that_times_out_before_it_has_dwelt_never_enters() -> None:
    zones = Zones(WEST, timeout=10, dwell=20)
    assert run(zones, path(IN_WEST)) + zones.advance(when(100)) + zones.finish() == []


def test_an_object_whose_reports_lag_the_clock_does_not_flap() -> None:
    zones, found = Zones(WEST, timeout=30), []
    for position in path(*[IN_WEST] * 5):
        found += zones.advance(position.time + (when(1000) - when(0))) + zones.update(position)
    assert told(found) == ["enter a 0"]
    assert told(zones.advance(when(1071)), "reason") == ["leave a 70 timeout"]


def test_fences_come_and_go_within_a_prepared_batch() -> None:
    zones, (first, second, third) = Zones({"old": WEST}), path(IN_WEST, IN_WEST, IN_WEST)
    zones.prepare([first, second, third])
    found = zones.update(first)
    zones.remove("old")
    zones.add(WEST, "new")
    found += zones.update(second)
    zones.add({"new": EAST})
    assert told(found + zones.update(third), "zone", "reason") == [
        "enter a 0 old",
        "leave a 0 old removed",
        "enter a 10 new",
        "leave a 20 new",
    ]
    with pytest.raises(InvalidArgument, match="no zone 'old'"):
        zones.remove("old")


def test_a_fence_that_is_missing_after_a_restart_is_left() -> None:
    before, after = Zones({"kept": WEST, "gone": WEST}), Zones({"kept": WEST})
    run(before, path(IN_WEST))
    after.load(json.loads(json.dumps(before.save())))
    assert told(after.advance(when(1)) + after.finish(), "zone", "reason") == [
        "leave a 0 gone removed",
        "leave a 1 kept ended",
    ]
    assert before.describe() != after.describe() == Zones([feature(WEST, name="kept")]).describe()


def test_only_objects_inside_count_towards_the_limit(monkeypatch) -> None:
    monkeypatch.setattr(arguments, "MAX_OBJECTS", 2)
    zones = Zones(WEST)
    run(zones, [at(key, 0, *OUT) for key in "abc"] + [at(key, 1, *IN_WEST) for key in "ab"])
    with pytest.raises(LimitExceeded, match=r"follows 2 objects.*timeout="):
        zones.update(at("c", 1, *IN_WEST))


def test_keys_select_objects() -> None:
    found = run(Zones(WEST, keys="ab"), [at(key, 0, *IN_WEST) for key in ("a", "ab")])
    assert told(found) == ["enter ab 0"]


BAD_FENCES = {
    "path": ("fences.geojson", r"json\.load"),
    "none": (None, "give GeoJSON"),
    "point": ({"type": "Point", "coordinates": [1, 2]}, "no inside"),
    "no type": ({"coordinates": []}, "no type"),
    "swapped": (collection(feature(WEST), feature(rectangle(0, 0, 1, 99))), r"features\[1\].*swap"),
    "projected": ({**collection(), "crs": {"properties": {"name": "EPSG:27700"}}}, "reproject"),
}


@pytest.mark.parametrize("case", BAD_FENCES)
def test_a_bad_fence_is_pointed_at(case) -> None:
    given, message = BAD_FENCES[case]
    with pytest.raises(InvalidGeometry, match=message):
        Zones(given)


def test_a_mistyped_property_is_refused() -> None:
    with pytest.raises(InvalidArgument, match=r"'cod'.*\['code'\]"):
        Zones([feature(WEST, code=1), feature(EAST, code=2)], name="cod")


def test_lists_show_each_zone_as_it_was_at_their_time() -> None:
    lists = Occupancy({"w": WEST, "e": EAST}, 60, timeout=100, crs=FLOOR)
    positions = [at("b", 1, *IN_WEST), at("a", 60, *IN_WEST), at("a", 61, *IN_EAST)]
    assert told(run(lists, positions) + lists.advance(when(121)), "count", "objects") == [
        "occupancy e 60 0 []",
        "occupancy w 60 2 ['a', 'b']",
        "occupancy e 120 1 ['a']",
        "occupancy w 120 0 []",
    ]


def test_a_jump_in_time_gives_every_list() -> None:
    zones = {f"z{number}": WEST for number in range(200)}
    found = run(Occupancy(zones, 60), [at("a", 1, *IN_WEST), at("a", 601, *OUT)])
    assert (len(found), any(one.gap for one in found)) == (2000, False)


def test_lists_that_are_left_out_or_cut_short_say_so(monkeypatch) -> None:
    monkeypatch.setattr(occupancy, "MAX_CATCH_UP_LISTS", 10)
    found = run(Occupancy(WEST, 1), [at("a", 0, *IN_WEST), at("a", 10**9, *OUT)])
    assert (len(found), found[-1].time) == (10, when(10**9 - 1))
    assert [one.gap[:38] for one in found if one.gap] == ["limit: the lists from 2026-01-01T00:00"]
    monkeypatch.setattr(occupancy, "MAX_LIST_BYTES", 5)
    (one,) = run(Occupancy(WEST, 9), [at("a", 0, *IN_WEST), at("b", 0, *IN_WEST), at("b", 1, *OUT)])
    assert "names 1 of its 2 objects" in one.gap
