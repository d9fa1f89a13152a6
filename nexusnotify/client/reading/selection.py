"""What a checkpoint records of the subscription that wrote it.

A cursor passes over all that its subscription did not want. One that wanted something else would
carry on from there, and never learn what it had skipped.
"""

import math
from typing import Any

import msgspec

from nexusnotify.errors import NexusNotifyError
from nexusnotify.events import event_id
from nexusnotify.geo.geometry import normal_crs
from nexusnotify.limits import quoted
from nexusnotify.model import geometry_of
from nexusnotify.wire.messages import Selector


class Selection(msgspec.Struct, omit_defaults=True):
    """It is stored, so it holds what the user gave and nothing that a later release may change."""

    patterns: list[str]
    shard: tuple[int, int] | None = None
    where: str | None = None
    units: dict[str, str] = {}  # those that `where` is in
    area: str | None = None  # a hash
    relation: str = "intersects"
    crs: str | None = None
    # For each field: the error, the longest silence, the model and the unit.
    tolerance: dict[str, tuple[float, float | None, str, str | None]] = {}
    moves: bool = False  # so it may be anywhere when it is back

    @classmethod
    def of(cls, selector: Selector, where: str | None) -> "Selection":
        made = cls(sorted(selector.patterns), selector.shard, where)
        if given := selector.filter:
            made.relation, made.crs = given.relation, given.crs
            units = {unit.field: unit.name for unit in given.units}
            if where is not None:
                made.units = units
            for one in given.bounds:
                silence_s = one.max_silence_s if math.isfinite(one.max_silence_s) else None
                made.tolerance[one.field] = one.error, silence_s, one.model, units.get(one.field)
            if given.area is not None:
                made.area = event_id("area", geometry=geometry_of(given.area))
        return made

    def difference(self, saved: "Selection") -> str | None:
        """How the subscription that wrote the checkpoint differed from this one."""
        for name in ("patterns", "shard", "where", "units", "relation", "crs"):
            then, present = getattr(saved, name), getattr(self, name)
            if then != present and not _mean_the_same(name, then, present):
                return f"{name}={quoted(then)}, and this one has {name}={quoted(present)}"
        if saved.area != self.area and not (saved.moves and self.area):
            return "another area" if saved.area else "no area"
        if saved.tolerance and saved.tolerance != self.tolerance:  # with none, nothing was withheld
            return "another tolerance" if self.tolerance else "a tolerance"
        return None


def _mean_the_same(name: str, first: Any, second: Any) -> bool:
    from nexusnotify.where.parser import parse

    try:
        if name == "crs":
            return normal_crs(first) == normal_crs(second)
        return name == "where" and parse(first) == parse(second)
    except NexusNotifyError:
        return False
