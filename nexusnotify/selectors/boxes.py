"""Coarse covers in boxes, by which a subscription tells that a source is not worth contacting."""

import math
from functools import lru_cache

import msgspec

from nexusnotify.wire.messages import Selector
from nexusnotify.wire.places import MAX_BOXES, BoundingBoxes, Box, Crs, Filter, Location

_EVERYWHERE = (-math.inf, -math.inf, math.inf, math.inf)


def reach_of(place: Location, crs: str | None) -> BoundingBoxes:
    if not isinstance(place, bytes):
        return ((crs, (place[0], place[1], place[0], place[1])),)
    from nexusnotify.geo.shapes import boxes_of

    boxes = boxes_of(place, crs)
    return tuple((crs, box) for box in (boxes if len(boxes) <= MAX_BOXES else [_hull(boxes)]))


def merged(first: BoundingBoxes | None, second: BoundingBoxes | None) -> BoundingBoxes | None:
    if first is None or second is None:
        return None
    both = (*first, *(one for one in second if not includes(first, (one,))))
    if len(both) <= MAX_BOXES:
        return both
    frames: dict[Crs, list[Box]] = {}
    for crs, box in both:
        frames.setdefault(crs, []).append(box)
    hulls = tuple((crs, _hull(boxes)) for crs, boxes in frames.items())
    return hulls if len(hulls) <= MAX_BOXES else None


def includes(wide: BoundingBoxes, narrow: BoundingBoxes) -> bool:
    """A source asks this of each location, and generators would treble the cost."""
    for crs, (x, y, to_x, to_y) in narrow:
        for frame, (left, low, right, high) in wide:
            if frame == crs and left <= x and low <= y and to_x <= right and to_y <= high:
                break
        else:
            return False
    return True


@lru_cache(maxsize=16)  # one filter is held against many events in a row
def wanted_by(filter: Filter) -> BoundingBoxes | None:
    """A location that passes the filter, or once did, touches one of these boxes."""
    if filter.area is None:
        return filter.been or None
    if filter.relation == "disjoint":
        return ((filter.crs, _EVERYWHERE),)
    return merged(filter.been, reach_of(filter.area, filter.crs))


def may_match(selector: Selector, reach: BoundingBoxes | None) -> bool:
    wanted = None if reach is None or selector.filter is None else wanted_by(selector.filter)
    if reach is None or wanted is None:
        return True
    return any(
        frame == crs and left <= box[2] and low <= box[3] and box[0] <= right and box[1] <= high
        for frame, (left, low, right, high) in wanted
        for crs, box in reach
    )


def to_record(reach: BoundingBoxes | None) -> bytes:
    return b"" if reach is None else msgspec.msgpack.encode(reach)


@lru_cache(maxsize=1024)
def from_record(value: bytes) -> BoundingBoxes | None:
    """What cannot be read stands for anywhere, which loses nothing."""
    try:
        reach: BoundingBoxes = msgspec.msgpack.decode(value, type=BoundingBoxes)
    except msgspec.MsgspecError:
        return None
    return reach


def _hull(boxes: list[Box]) -> Box:
    lefts, lows, rights, highs = zip(*boxes, strict=True)
    return min(lefts), min(lows), max(rights), max(highs)
