"""`Zones` on moving objects, beside shapely's batched test. Both libraries are imported late."""

from collections import Counter
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from time import perf_counter
from typing import Any

from nexusnotify import InvalidArgument, Notification, NotificationReceiver
from nexusnotify_tools.bench.doors.prepared import NexusPrepared, Row
from nexusnotify_tools.bench.systems.base import Loop
from nexusnotify_tools.bench.tally import Inbox
from nexusnotify_tools.bench.workload import Workload

OBJECTS = 1000
_DISTRICTS = 330
_BATCH = 256
_STEP = 0.001  # degrees, or about 100 m


class NexusZones(NexusPrepared):
    """Positions are live, with the time of publishing. A backlog would first be collected."""

    def _rows(self, workload: Workload) -> list[Row]:
        places = _walks(districts(workload.zones), workload).tolist()
        return [(f"v{at % OBJECTS}", None, (x, y), None) for at, (x, y) in enumerate(places)]

    async def _read(self, receiver: NotificationReceiver, inbox: Inbox) -> None:
        from nexusnotify.spatial import Zones

        shapes = districts(inbox.workload.zones)
        owed = Counter(_changes(shapes, _walks(shapes, inbox.workload)))
        add = inbox.expect((change, n) for change, count in owed.items() for n in range(count))

        def count(found: Notification) -> None:
            change = str(found.key), found.data["kind"], found.data["zone"]
            owed[change] -= 1
            add((change, owed[change]))

        zones = Zones({str(number): shape for number, shape in enumerate(shapes)})
        await receiver.observe(inbox.workload.patterns(), zones, count)
        await inbox.stay()


class ShapelyTest(Loop):
    name = "Batched test"

    async def version(self) -> str:
        return f"shapely {metadata.version('shapely')}"

    def seconds(self, workload: Workload) -> float:
        shapes = districts(workload.zones)
        places = _walks(shapes, workload)
        began = perf_counter()
        for _ in _inside(shapes, places):
            pass
        return perf_counter() - began


def districts(path: Path | None) -> Any:
    """The polygons of a GeoJSON file or a folder of them, or else made-up ones."""
    import numpy as np
    import shapely

    if path is None:
        ground = shapely.box(-0.5, 51.3, 0.3, 51.7)
        seeds = np.random.default_rng(1).normal((-0.1, 51.5), (0.15, 0.075), (_DISTRICTS, 2))
        cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds))) & ground
        cells = cells[shapely.area(cells) > 0]
        # Borders wind, with about 200 points to a district.
        cells = shapely.segmentize(cells, shapely.length(cells) / 200)
        shapes = shapely.transform(cells, lambda at: at + 0.001 * np.sin(400 * at[:, ::-1]))
    else:
        files = sorted(path.glob("*json")) if path.is_dir() else [path]
        try:
            shapes = shapely.get_parts([shapely.from_geojson(f.read_bytes()) for f in files])
        except (shapely.GEOSException, ValueError) as error:
            raise InvalidArgument(f"{path} is not plain GeoJSON: {error}") from None
    if not len(shapes := shapes[shapely.area(shapes) > 0]):
        raise InvalidArgument(f"{path} has no polygon; give a GeoJSON file or a folder of them")
    shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
    shapely.prepare(shapes)
    return shapes


def _walks(shapes: Any, workload: Workload) -> Any:
    """The objects take turns. Each starts in a zone, wanders, and turns back at the map's edge."""
    import numpy as np
    import shapely

    rng, count = np.random.default_rng(2), workload.count or 1
    starts = shapely.get_coordinates(shapely.point_on_surface(rng.choice(shapes, OBJECTS)))
    turns = rng.normal(0, 0.4, (count // OBJECTS + 1, OBJECTS))
    headings = rng.uniform(0, 2 * np.pi, OBJECTS) + turns.cumsum(0)
    steps = _STEP * np.stack([np.cos(headings), np.sin(headings)], -1)
    low, high = shapely.total_bounds(shapes).reshape(2, 2)
    places = (starts + steps.cumsum(0) - steps).reshape(-1, 2)[:count]
    return high - abs((places - low) % (2 * (high - low)) - (high - low))


def _inside(shapes: Any, places: Any) -> Iterator[tuple[Any, Any]]:
    """For each batch, the numbers of the places and of the prepared shapes that they lie in."""
    import shapely

    tree = shapely.STRtree(shapes)
    for first in range(0, len(places), _BATCH):
        batch = places[first : first + _BATCH]
        at, zone = tree.query(shapely.points(batch))
        hit = shapely.intersects_xy(shapes[zone], batch[at])
        yield first + at[hit], zone[hit]


def _changes(shapes: Any, places: Any) -> Iterator[tuple[str, str, str]]:
    """What `Zones` should find, by shapely."""
    import numpy as np

    pairs = set(map(tuple, np.hstack(list(_inside(shapes, places))).T.tolist()))
    for at, zone in pairs:
        if (at - OBJECTS, zone) not in pairs:
            yield f"v{at % OBJECTS}", "enter", str(zone)
        if at + OBJECTS < len(places) and (at + OBJECTS, zone) not in pairs:
            yield f"v{at % OBJECTS}", "leave", str(zone)
