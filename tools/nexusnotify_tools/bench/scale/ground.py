"""Fences on a square grid, positions among them, and shapely's own answer."""

import math
import random
from dataclasses import dataclass
from time import perf_counter
from typing import Any

Position = tuple[float, float]

_CELL = 0.01  # degrees
_BARE_BATCH = 256


@dataclass(frozen=True)
class Ground:
    """Each fence is a diamond in the middle of its cell, and covers `cover` of it."""

    fences: int
    cover: float = 0.05

    @property
    def _radius(self) -> float:
        return _CELL * math.sqrt(self.cover / 2)

    def centre(self, number: int) -> Position:
        row, column = divmod(number, math.isqrt(self.fences))
        return (column + 0.5) * _CELL, (row + 0.5) * _CELL

    def fence(self, number: int) -> dict[str, Any]:
        (x, y), r = self.centre(number), self._radius
        ring = [[x - r, y], [x, y - r], [x + r, y], [x, y + r], [x - r, y]]
        return {"type": "Polygon", "coordinates": [ring]}

    def positions(self, count: int, *, all_inside: bool) -> list[Position]:
        """Spread evenly over the cells, or over the fences alone. They are the same every time."""
        rng, spread = random.Random(count), self._radius if all_inside else _CELL
        centres = (self.centre(rng.randrange(self.fences)) for _ in range(count))
        return [
            (x + (rng.random() - 0.5) * spread, y + (rng.random() - 0.5) * spread)
            for x, y in centres
        ]

    def bare_query(self, positions: list[Position]) -> tuple[int, float]:
        """How many pairs intersect, and the seconds that a ready tree takes to say so."""
        import shapely

        rings = [self.fence(number)["coordinates"][0] for number in range(self.fences)]
        tree = shapely.STRtree(shapely.polygons(rings))
        began, pairs = perf_counter(), 0
        for at in range(0, len(positions), _BARE_BATCH):
            points = shapely.points(positions[at : at + _BARE_BATCH])
            pairs += tree.query(points, predicate="intersects").shape[1]
        return pairs, perf_counter() - began
