"""Filters: what a subscription asks of a notification's place and content."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from nexusnotify.errors import InvalidArgument, InvalidUnits, ProtocolError
from nexusnotify.geo.frames import names_wgs_84
from nexusnotify.geo.geometry import encode_area, is_normal, normal_crs
from nexusnotify.limits import quoted
from nexusnotify.units.conversion import converter
from nexusnotify.where.cost import cost_us
from nexusnotify.where.index import Roots
from nexusnotify.where.predicate import decode, predicate
from nexusnotify.wire import values
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.messages import Selector
from nexusnotify.wire.places import RELATIONS, Bounds, Filter, Location, Units, traits_of

_UNDECODABLE = object()
_COSTLY_US = 20
_CONVERSION_US = 1.5  # of one field to its unit


def new_filter(
    area: Any,
    relation: object,
    crs: object,
    where: object,
    units: Units,
    bounds: Bounds = (),
    kind: Any = None,
) -> Filter | None:
    """Check what was given to `subscribe`."""
    if relation not in RELATIONS:
        raise InvalidArgument(f"relation is {quoted(relation)}; give one of {', '.join(RELATIONS)}")
    if area is None and (relation != RELATIONS[0] or crs is not None):
        raise InvalidArgument(f"{'crs' if crs else 'relation'} was given, but no area; give both")
    if area is None and where is None and not bounds:
        return None
    frame, condition = normal_crs(crs), None
    if where is not None:
        from nexusnotify.where.parser import parse
        from nexusnotify.where.typed import for_type

        condition = parse(where) if kind is None else for_type(parse(where), kind)
    place = None if area is None else encode_area(area, frame, str(relation))
    return Filter(
        place, str(relation), frame, condition, units if condition or bounds else (), (), bounds
    )


def as_written(filter: Filter, area: Any, crs: str | None) -> Filter:
    """With the frame's name and its circles as they were given, which names a query's checkpoint.

    What they are turned into depends on PROJ's release, and a checkpoint must outlast that.
    """
    if crs is None or names_wgs_84(crs):
        return filter
    return replace(filter, area=encode_area(area, "plane", filter.relation), crs=str.__str__(crs))


def moved(filter: Filter | None, area: Any) -> Filter:
    if filter is None or filter.area is None:
        raise InvalidArgument("the subscription has no area to move (subscribe with area=...)")
    return replace(filter, area=encode_area(area, filter.crs, filter.relation))


def check_filter(filter: Filter) -> None:
    """Check one that came over a link."""
    if filter.relation not in RELATIONS:
        raise ProtocolError(f"there is no relation {quoted(filter.relation)}")
    if filter.area is not None:
        try:
            is_sound = is_normal(filter.area, filter.crs)
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"an area is malformed: {error}") from None
        if not is_sound:
            raise ProtocolError("an area is not in normal form")
    if filter.where is not None:
        predicate(filter.where)


def is_costly(selector: Selector) -> bool:
    """Whether judging one row by its condition can take more than about 20 µs.

    This reads the whole condition, so ask once for each subscription.
    """
    filter = selector.filter
    if filter is None or filter.where is None:
        return False
    return cost_us(decode(filter.where)) + _CONVERSION_US * len(filter.units) > _COSTLY_US


class Rows:
    """A batch as filters read it. Each column is decoded once, when the first of them needs it."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._extras = batch.extras()
        self._has_skipped = bool(self._extras.skipped(range(batch.count)))
        # Only the latest is kept, since each can hold a copy of the whole batch.
        self._converted: tuple[Units, Callable[[int], Any]] | None = None

    def skipped(self, rows: Sequence[int]) -> list[int]:
        return self._extras.skipped(rows) if self._has_skipped else []

    def placed(self, rows: Sequence[int], crs: str | None) -> tuple[Sequence[int], list[Location]]:
        """Those of the rows that have a location in this frame, and their locations."""
        locations, traits = self._extras.locations, self._extras.traits
        if not locations or (crs is not None and not traits):
            return (), []
        if traits:
            rows = [row for row in rows if traits_of(traits[row]).crs == crs]
        found: list[Any] = (
            locations if len(rows) == len(locations) else [locations[r] for r in rows]
        )
        if None in found:
            rows = [row for row in rows if locations[row] is not None]
            found = [one for one in found if one is not None]
        return rows, found

    def passing(self, filter: Filter, rows: Sequence[int]) -> Sequence[int]:
        skipped = self.skipped(rows)
        if filter.area is not None:
            rows, places = self.placed(rows, filter.crs)
            if places:
                from nexusnotify.geo.areas import related

                rows = [
                    rows[at] for at in related(places, filter.area, filter.relation, filter.crs)
                ]
        rows = self.meeting(filter, rows)
        return sorted({*rows, *skipped}) if skipped else rows

    def meeting(self, filter: Filter, rows: Sequence[int]) -> Sequence[int]:
        """The rows that meet the condition.

        One that cannot be decoded or converted passes, so that its receiver reports it as a gap.
        """
        if filter.where is None or not rows:
            return rows
        holds = predicate(filter.where)
        keys, headers = self._extras.keys, self._extras.headers
        value_of = self.values_in(filter.units)
        return [
            row
            for row in rows
            if (value := value_of(row)) is _UNDECODABLE
            or holds(value, keys[row] if keys else None, headers[row] if headers else None)
        ]

    def roots(self, units: Units, rows: Sequence[int]) -> tuple[dict[int, Roots], list[int]]:
        """What conditions read of each row, and the rows that cannot be decoded or converted."""
        keys, headers, value_of = self._extras.keys, self._extras.headers, self.values_in(units)
        found = {
            row: (value, keys[row] if keys else None, headers[row] if headers else None)
            for row in rows
            if (value := value_of(row)) is not _UNDECODABLE
        }
        return found, [] if len(found) == len(rows) else [row for row in rows if row not in found]

    def values_in(self, units: Units) -> Callable[[int], Any]:
        """From a row to its data. What cannot be decoded or converted has no fields."""
        if not units:
            return self._data.__getitem__
        if self._converted is None or self._converted[0] != units:
            self._converted = units, self._converting(units)
        return self._converted[1]

    def _converting(self, units: Units) -> Callable[[int], Any]:
        data, traits = self._data, self._extras.traits
        converted: dict[int, Any] = {}

        def value_of(row: int) -> Any:
            if row not in converted:
                try:
                    converted[row] = converter(traits[row] if traits else None, units)(data[row])
                except InvalidUnits:
                    converted[row] = _UNDECODABLE
            return converted[row]

        return value_of

    @cached_property
    def _data(self) -> list[Any]:
        try:
            return self._batch.data()
        except values.MALFORMED:
            return list(map(_decode, self._batch.columns().values))


def _decode(encoded: Any) -> Any:
    try:
        return values.decode(encoded)
    except values.MALFORMED:
        return _UNDECODABLE
