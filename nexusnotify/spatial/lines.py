"""Where a hop from one point to another passes over named lines.

Every hop is taken to be shifted by an infinitely small step east, and a far smaller one north. No
point then lies on a line, and no hop goes through a corner, so each passage is found exactly once.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.shapes import parts_of
from nexusnotify.limits import quoted
from nexusnotify.spatial.fences import Geometry

Segment = tuple[float, float, float, float]
_Near = tuple[str, Segment, Segment]  # a line's name, a segment of it, and the hop as moved there


class Contact(NamedTuple):
    """`passages` maps a share of the hop to +1 for left to right, -1 for back, 0 for a graze."""

    passages: dict[float, int]
    ends_on_line: bool


class Lines:
    def __init__(self, lines: Mapping[str, list[Geometry]], crs: str | None) -> None:
        import shapely

        self._crs = crs
        self._segments = [
            (name, self.short_way((start[0], start[1], end[0], end[1])))
            for name, geometries in lines.items()
            for path in _paths(name, geometries)
            for start, end in itertools.pairwise(path)
            if start[:2] != end[:2]
        ]
        if not self._segments:
            raise InvalidGeometry("geojson holds no line; give a LineString")
        drawn = shapely.linestrings([(one[:2], one[2:]) for _, one in self._segments])
        self._tree = shapely.STRtree(drawn)
        self._bounds: list[float] = shapely.total_bounds(drawn).tolist()
        self._shifts = (0, -360, 360) if crs is None else (0,)
        self._prepared: dict[Segment, list[_Near]] = {}

    def prepare(self, hops: Iterable[Segment]) -> None:
        """These are likely to be asked for next, and are cheaper to search for together."""
        self._prepared = self._near(hops)

    def short_way(self, segment: Segment) -> Segment:
        """Let it end beyond ±180° if that is shorter. From -180° to 180° is round the world."""
        x, y, to_x, to_y = segment
        if self._crs is None and 180 < abs(to_x - x) < 360:
            to_x += 360 if to_x < x else -360
        return x, y, to_x, to_y

    def contacts(self, hop: Segment) -> dict[str, Contact]:
        found: dict[str, Contact] = {}
        near = self._prepared.get(hop)
        for name, segment, shifted in self._near([hop])[hop] if near is None else near:
            passages, on_line = found.get(name) or Contact({}, False)
            before, before_left = _side(segment, *shifted[:2], 1)
            after, after_left = _side(segment, *shifted[2:], 1)
            if before_left != after_left and _straddles(segment, shifted):
                # Rounded, so that two segments agree on the place of their common corner.
                share = abs(round(before / (before - after), 9))
                passages[share] = passages.get(share, 0) + (1 if before_left else -1)
            on_line = on_line or (after == 0 and _spans(segment, *shifted[2:]))
            found[name] = Contact(passages, on_line)
        return found

    def _near(self, hops: Iterable[Segment]) -> dict[Segment, list[_Near]]:
        import shapely

        west, south, east, north = self._bounds
        found: dict[Segment, list[_Near]] = {hop: [] for hop in hops}
        asked = [
            (near, (x + shift, y, to_x + shift, to_y))
            for (x, y, to_x, to_y), near in found.items()
            if (y >= south or to_y >= south) and (y <= north or to_y <= north)
            for shift in self._shifts
            if x + shift >= west or to_x + shift >= west
            if x + shift <= east or to_x + shift <= east
        ]
        if asked:
            boxes = shapely.box(*zip(*(shifted for _, shifted in asked), strict=True))
            for row, at in self._tree.query(boxes).T.tolist():
                near, shifted = asked[row]
                near.append((*self._segments[at], shifted))
        return found


def _paths(name: str, geometries: list[Geometry]) -> Iterator[list[list[float]]]:
    for kind, coordinates in itertools.chain.from_iterable(map(parts_of, geometries)):
        if kind != "LineString":
            raise InvalidGeometry(
                f"the line {quoted(name)} has a {kind}; give a LineString (for an area, use Zones)"
            )
        yield coordinates


def _side(segment: Segment, x: float, y: float, nudge: int) -> tuple[float, bool]:
    """A measure of how far left the point is, and whether it is on the left once nudged."""
    from_x, from_y, to_x, to_y = segment
    east, north = to_x - from_x, to_y - from_y
    left = east * (y - from_y) - north * (x - from_x)
    return left, (left or -north * nudge or east * nudge) > 0


def _straddles(segment: Segment, hop: Segment) -> bool:
    return _side(hop, *segment[:2], -1)[1] != _side(hop, *segment[2:], -1)[1]


def _spans(segment: Segment, x: float, y: float) -> bool:
    xs, ys = segment[::2], segment[1::2]
    return min(xs) <= x <= max(xs) and min(ys) <= y <= max(ys)
