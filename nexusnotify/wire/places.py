"""How places, units and filters travel. `selectors/` checks them and gives them meaning."""

from functools import lru_cache
from typing import Annotated

import msgspec

from nexusnotify.limits import MAX_AREA_BYTES, MAX_CONDITION_BYTES, MAX_NAME_BYTES, MAX_UNITS

MAX_BOXES = 16
MAX_BOUNDS = 100
RELATIONS = (
    *("intersects", "within", "contains", "covers", "covered_by"),
    *("crosses", "overlaps", "touches", "equals", "disjoint"),
)

# A point's coordinates, or any other geometry as GeoJSON in msgpack.
Location = (
    Annotated[tuple[float, ...], msgspec.Meta(min_length=2, max_length=3)]
    | Annotated[bytes, msgspec.Meta(max_length=MAX_AREA_BYTES)]
)
Box = tuple[float, float, float, float]  # least x, least y, greatest x, greatest y
Crs = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_BYTES)] | None
_Text = Annotated[str, msgspec.Meta(max_length=MAX_NAME_BYTES)]
# Where something can be: boxes, each in its frame. None in its place stands for anywhere.
BoundingBoxes = Annotated[tuple[tuple[Crs, Box], ...], msgspec.Meta(max_length=MAX_BOXES)]


class Unit(msgspec.Struct, array_like=True, gc=False, frozen=True):
    """A value in this unit is `value * scale + offset` in the base units of its dimension."""

    field: _Text
    name: _Text
    dimension: _Text
    scale: float
    offset: float


Units = Annotated[tuple[Unit, ...], msgspec.Meta(max_length=MAX_UNITS)]


class Traits(msgspec.Struct, array_like=True, gc=False, frozen=True):
    """What a source has advertised of how to read an event. It travels with each notification."""

    crs: Crs = None
    units: Units = ()


class Bound(msgspec.Struct, array_like=True, gc=False, frozen=True):
    """A tolerance for one field. Its model travels by name."""

    field: _Text
    error: Annotated[float, msgspec.Meta(ge=0)]
    max_silence_s: Annotated[float, msgspec.Meta(gt=0)]
    model: _Text


Bounds = Annotated[tuple[Bound, ...], msgspec.Meta(max_length=MAX_BOUNDS)]


class Filter(msgspec.Struct, array_like=True, gc=False, frozen=True):
    """`where` is a parsed condition. `been` is where the area lay before it moved.

    The condition and the `bounds` are in `units`.
    """

    area: Location | None = None
    relation: _Text = "intersects"
    crs: Crs = None
    where: Annotated[bytes, msgspec.Meta(max_length=MAX_CONDITION_BYTES)] | None = None
    units: Units = ()
    been: BoundingBoxes | None = ()
    bounds: Bounds = ()

    @property
    def size_bytes(self) -> int:
        fields = len(self.units) + len(self.bounds)
        return len(self.area or ()) + len(self.where or ()) + 200 * fields


NO_TRAITS = Traits()


@lru_cache(maxsize=1024)
def traits_of(encoded: bytes | None) -> Traits:
    return NO_TRAITS if encoded is None else msgspec.msgpack.decode(encoded, type=Traits)
