"""The unit that an aggregate's argument is in, and the one to which several are converted."""

import math
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from nexusnotify.query.expressions import walk
from nexusnotify.query.plan import Expression, fingerprint
from nexusnotify.units.conversion import obstacle
from nexusnotify.units.measures import NON_LINEAR, is_sound
from nexusnotify.wire.places import Unit, Units

# For each argument its unit, or None. It is packed, to be cheap to hash and to store.
Label = bytes


def label_of(arguments: Sequence[Expression | None], declared: Units) -> Label | None:
    """None if no argument has a unit."""
    by_field = {unit.field: unit for unit in declared}
    units = [one and _unit_of(one, by_field) for one in arguments]
    return msgspec.msgpack.encode(units) if any(units) else None


@lru_cache(maxsize=1024)
def units_in(label: Label) -> tuple[Unit | None, ...]:
    return msgspec.msgpack.decode(label, type=tuple[Unit | None, ...])


@lru_cache(maxsize=1024)
def common_unit(units: frozenset[Unit]) -> Unit | None:
    """The one nearest in size to the SI unit, or None if some other does not convert to it."""
    if not all(is_sound(one.scale, one.offset) for one in units):
        return None
    best = min(units, key=lambda one: (abs(math.log(one.scale)), abs(one.offset), one.name))
    # Each with each, since K converts to both degC and delta_degC.
    return None if any(obstacle(one, other) for one in units for other in units) else best


def _unit_of(argument: Expression, by_field: dict[str, Unit]) -> Unit | None:
    if field := _field_given_by(argument):
        unit = by_field.get(field)
        return unit and msgspec.structs.replace(unit, field="")
    # What is computed has a unit with no name, which converts only to itself.
    fields = filter(None, (_field_given_by(one) for one in walk(argument) if one[0] == "field"))
    units = [by_field[field] for field in fields if field in by_field]
    if not units:
        return None
    spelling = repr(sorted({(one.dimension, one.scale, one.offset) for one in units}))
    return Unit("", "", NON_LINEAR + fingerprint(spelling), 1.0, 0.0)


def _field_given_by(expression: Expression) -> str | None:
    """The field, as `units` names it, if the expression is always its value or NULL."""
    operation, *arguments = expression
    if operation == "field":
        root, *steps = arguments[0]
        names = [step for step in steps if type(step) is str]  # a list's items share its unit
        return ".".join(names or ["data"]) if root == "data" else None
    if operation == "double":
        return _field_given_by(arguments[0])
    if operation in ("case", "case of"):
        results = [*arguments[1 + (operation == "case of") :: 2], arguments[-1]]
        fields = {_field_given_by(one) for one in results if one != ["value", None]}
        return fields.pop() if len(fields) == 1 else None
    return None
