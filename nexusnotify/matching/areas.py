"""Which locations stand in a relation to which areas."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

import shapely

from nexusnotify.matching.shapes import shape_of
from nexusnotify.wire.places import Location

T = TypeVar("T", bound=Hashable)


def related(
    places: Sequence[Location], area: Location, relation: str, crs: str | None
) -> list[int]:
    """The indexes, ascending, of the places of which "place RELATION area" is true."""
    shapes = [shape_of(place, crs) for place in places]
    holds = getattr(shapely, relation)(shapes, shape_of(area, crs))
    return [at for at, one in enumerate(holds) if one]


class AreaIndex(Generic[T]):
    """The areas of one frame."""

    def __init__(self, crs: str | None) -> None:
        self._crs = crs
        self._areas: dict[T, tuple[Location, str]] = {}

    def __len__(self) -> int:
        return len(self._areas)

    def add(self, item: T, area: Location, relation: str) -> None:
        self._areas[item] = area, relation

    def remove(self, item: T) -> None:
        del self._areas[item]

    def match(self, places: Sequence[Location]) -> dict[T, list[int]]:
        """For each item that some place is related to, the indexes of those, ascending."""
        found = {item: related(places, *one, self._crs) for item, one in self._areas.items()}
        return {item: hits for item, hits in found.items() if hits}
