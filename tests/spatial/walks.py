"""Positions for detectors, and ways to run them as an observation does."""

import random
from datetime import UTC, datetime, timedelta

from nexusnotify import Notification
from nexusnotify.spatial import Position

START = datetime(2026, 1, 1, tzinfo=UTC)
FLOOR = "floor"


def when(seconds):
    return START + timedelta(seconds=seconds)


def at(key, seconds, x, y, **fields):
    return Position(key, when(seconds), x, y, notification=Notification("seen", **fields))


def path(*points, key="a", every=10):
    return [at(key, every * number, *point) for number, point in enumerate(points)]


def rectangle(west, south, east, north):
    corners = [[west, south], [east, south], [east, north], [west, north]]
    return {"type": "Polygon", "coordinates": [[*corners, corners[0]]]}


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def run(detector, positions):
    found = []
    detector.prepare(positions)
    for position in positions:
        found += detector.advance(position.time)
        found += detector.update(position)
    return found


def told(detections, *fields):
    """Each as text: its kind, key, seconds, and those of the fields that it has."""
    return [
        " ".join(
            [one.kind, one.key, f"{(one.time - START).total_seconds():g}"]
            + [str(one.data[field]) for field in fields if field in one.data]
        )
        for one in detections
    ]


def wander(seed, count, objects=6, size=20):
    """Whole steps on a small floor, so that borders are trodden on and times are shared."""
    rng = random.Random(seed)
    places = {f"o{n}": (rng.randrange(size), rng.randrange(size)) for n in range(objects)}
    positions, seconds = [], 0
    for _ in range(count):
        key = rng.choice(sorted(places))
        places[key] = tuple(min(max(one + rng.randint(-4, 4), 0), size) for one in places[key])
        seconds += rng.choice([0, 1, 1, 2, 3])
        positions.append(at(key, seconds, *map(float, places[key])))
    return positions
