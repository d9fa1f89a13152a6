"""Bounds on the work that a geometry can cause.

GEOS compares every two edges whose boxes overlap, and makes a node of every crossing. A scribble
of a few thousand points would keep it busy for minutes.
"""

from collections.abc import Iterator
from typing import Any

from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.shapes import Primitive, shape_of_parts

MAX_CLOSE_PAIRS = 500_000
MAX_CROSSINGS = 20_000
MAX_CIRCLES = 400  # as polygons they have as many points as a geometry may

_HARMLESS_POINTS = 200  # so few edges cannot pass a limit
_PAIRS_AT_ONCE = 1_000_000


def check_tangles(parts: list[Primitive], points: int, crs: str | None, what: str) -> None:
    circles = sum(kind == "Circle" for kind, _ in parts)
    if circles > MAX_CIRCLES:
        raise InvalidGeometry(
            f"{what} has {circles:,} circles; the limit is {MAX_CIRCLES:,} (split it)"
        )
    if points <= _HARMLESS_POINTS and circles <= 1:
        return
    import numpy as np

    paths = _paths(parts, crs)
    if not paths:
        return
    edges = np.concatenate([np.stack([path[:-1], path[1:]], axis=1) for path in paths])
    edges = edges[(edges[:, 0] != edges[:, 1]).any(axis=1)]  # a tracker at rest repeats itself
    # Rings that nest are compared too, though their edges may be far apart.
    longer = [path for path in paths if len(path) > 2]
    spans = np.array([(path.min(axis=0), path.max(axis=0)) for path in longer]).reshape(-1, 2, 2)
    close = crossings = 0
    for lines in (edges, spans):
        for these, those in _close_pairs(lines):
            close += len(these)
            if close > MAX_CLOSE_PAIRS:
                raise InvalidGeometry(
                    f"{what} is too tangled: more than {MAX_CLOSE_PAIRS:,} pairs of its edges or "
                    "rings have boxes that overlap (simplify it)"
                )
            if lines is edges:
                crossings += _crossings(edges[these], edges[those])
            if crossings > MAX_CROSSINGS:
                raise InvalidGeometry(
                    f"{what} is too tangled: its edges cross more than {MAX_CROSSINGS:,} times "
                    "(simplify it, or unite its parts)"
                )


def _close_pairs(ends: Any) -> Iterator[tuple[Any, Any]]:
    """The indexes of lines whose boxes overlap, a bounded number at a time."""
    import shapely

    lines = shapely.linestrings(ends)
    tree, step = shapely.STRtree(lines), _PAIRS_AT_ONCE // (len(lines) + 1)
    for start in range(0, len(lines), step):
        these, those = tree.query(lines[start : start + step])
        once = these + start < those
        yield these[once] + start, those[once]


def _crossings(edges: Any, others: Any) -> int:
    return int((_straddles(edges, others) & _straddles(others, edges)).sum())


def _paths(parts: list[Primitive], crs: str | None) -> list[Any]:
    import numpy as np
    import shapely

    paths = []
    for kind, coordinates in parts:
        if kind == "Circle":
            paths.append(shapely.get_coordinates(shape_of_parts([(kind, coordinates)], crs)))
        elif kind != "Point":
            rings = coordinates if kind == "Polygon" else [coordinates]
            paths += [np.array([position[:2] for position in ring]) for ring in rings]
    return paths


def _straddles(edges: Any, others: Any) -> Any:
    """Whether the ends of each of the others lie on opposite sides of its edge."""
    along, ends = edges[:, 1:] - edges[:, :1], others - edges[:, :1]
    sides = along[..., 0] * ends[..., 1] - along[..., 1] * ends[..., 0]
    return sides[:, 0] * sides[:, 1] < 0
