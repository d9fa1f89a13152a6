"""Locations and areas as shapely geometries."""

from typing import Any

import shapely

from nexusnotify.model import geometry_of
from nexusnotify.wire.places import Box, Location


def shape_of(place: Location, crs: str | None) -> Any:
    return shapely.geometry.shape(geometry_of(place))


def boxes_of(place: Location, crs: str | None) -> list[Box]:
    """Boxes that together cover the place: one for each part."""
    return [tuple(box) for box in shapely.bounds(shapely.get_parts(shape_of(place, crs))).tolist()]
