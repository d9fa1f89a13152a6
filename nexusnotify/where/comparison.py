"""Compares two values whose kinds are not known beforehand."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from nexusnotify.where.tree import COMPARISONS, KINDS, ORDERS
from nexusnotify.wire.spelled import as_time, number_in, time_in

Comparison = Callable[[Any, Any], bool | None]
Operand = Literal["field", "computed", "literal"]


def comparison(sign: str, first: Operand = "field", second: Operand = "field") -> Comparison:
    """The function gives None for unknown.

    Beside a time, text is the time that it spells, unless the user wrote it in quotes. Two fields
    that both spell numbers, or both times, are ordered as those.
    """
    compare = COMPARISONS[sign]
    orders_fields = sign in ORDERS and first == second == "field"

    def apply(left: Any, right: Any) -> bool | None:
        if KINDS.get(type(left), False) != KINDS.get(type(right)):
            left = left if first == "literal" else as_time(left)
            right = right if second == "literal" else as_time(right)
            return compare(left, right) if type(left) is datetime is type(right) else None
        if orders_fields and type(left) is str:
            for read in (number_in, time_in):
                if (one := read(left)) is not None and (other := read(right)) is not None:
                    return compare(one, other)
        return compare(left, right) if left == left and right == right else None

    return apply
