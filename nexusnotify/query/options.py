"""What is given beside a query's text."""

from typing import Any

import msgspec

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import MAX_LATENESS_S, check_seconds, quoted
from nexusnotify.query.plan import Plan
from nexusnotify.selectors.filters import new_filter
from nexusnotify.settings import DEFAULT_IDLE_S, DEFAULT_MAX_STATE
from nexusnotify.units.conversion import checked_units
from nexusnotify.where.numeric import widened
from nexusnotify.wire.messages import Selector
from nexusnotify.wire.places import Filter, Units

_MAX_MAX_STATE = 100_000_000


class Timing(msgspec.Struct, array_like=True, frozen=True):
    lateness_s: float = 0.0
    idle_s: float = DEFAULT_IDLE_S
    max_state: int = DEFAULT_MAX_STATE
    processing_time: bool = False


def checked_timing(
    lateness: object, idle: object, max_state: object, processing_time: object = False
) -> Timing:
    if type(max_state) is not int or not 1 <= max_state <= _MAX_MAX_STATE:
        raise InvalidArgument(
            f"max_state is {quoted(max_state)}; give a whole number from 1 to {_MAX_MAX_STATE:,}"
        )
    if not isinstance(processing_time, bool):
        raise InvalidArgument(f"processing_time is {quoted(processing_time)}; give True or False")
    lateness_s = check_seconds("lateness", lateness, 0, MAX_LATENESS_S)
    if processing_time and lateness_s:
        raise InvalidArgument("nothing is late in processing time; give one of the two")
    idle_s = check_seconds("idle", idle, 0.1, MAX_LATENESS_S)
    return Timing(lateness_s, idle_s, max_state, processing_time)


class InputOptions(msgspec.Struct, array_like=True, frozen=True):
    """Where the readings must be, and their units."""

    place: Filter | None = None
    units: Units = ()

    def selector(self, plan: Plan, shard: tuple[int, int] | None = None) -> Selector:
        filter = self.place
        if plan.pushed is not None:
            where = widened(plan.pushed) if plan.window else plan.pushed
            filter = msgspec.structs.replace(filter or Filter(), where=where, units=self.units)
        return Selector(plan.patterns, shard, offers=bool(self.units), filter=filter)


def checked_input(area: Any, relation: object, crs: object, units: object) -> InputOptions:
    return InputOptions(new_filter(area, relation, crs, None, ()), checked_units(units))
