"""Aggregates that take readings one by one, and whose states can be merged.

A group's state is one flat list: its number of readings, then a few slots for each aggregate.
"""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, ClassVar

from nexusnotify.model import Notification
from nexusnotify.query.codec import check_publishable
from nexusnotify.query.expressions import of_notification
from nexusnotify.query.groups import Grouper
from nexusnotify.query.plan import Plan

Accumulator = list[Any]
# Time, source and number, which order readings; the group; and the value of each argument.
Reading = tuple[Any, ...]
Additions = Iterable[tuple[Accumulator, Reading]]
TIME, SEQ, GROUP = 0, 2, 3

_ORDER = [attrgetter(name) for name in ("_time_us", "_context.source", "seq")]
# Among values of several kinds, min and max keep to the first kind here.
_KINDS = {int: 0, float: 0, str: 1, datetime: 2, bool: 3, bytes: 4}
_ABSURD_COUNT = 2**48  # low enough that no merging of stored counts passes 64 bits


class _Function:
    blank: ClassVar[tuple[Any, ...]] = ()
    counts = False  # its first slot is a number of readings

    def __init__(self, slot: int, column: int) -> None:
        self.slot = slot
        self.column = column

    def add(self, pairs: Additions) -> None:
        pass

    def merge(self, into: Accumulator, other: Accumulator) -> None:
        pass

    def result(self, state: Accumulator) -> Any:
        return state[self.slot]


class _Rows(_Function):
    def result(self, state: Accumulator) -> Any:
        return state[0]


class _Count(_Function):
    blank = (0,)
    counts = True

    def add(self, pairs: Additions) -> None:
        count, column = self.slot, self.column
        for state, reading in pairs:
            if reading[column] is not None:
                state[count] += 1

    def merge(self, into: Accumulator, other: Accumulator) -> None:
        into[self.slot] += other[self.slot]


class _Sum(_Function):
    blank = (0, 0)
    counts = True

    def add(self, pairs: Additions) -> None:
        count, total, column = self.slot, self.slot + 1, self.column
        for state, reading in pairs:
            value = reading[column]
            if (type(value) is float and value == value) or type(value) is int:
                state[count] += 1
                state[total] += value

    def merge(self, into: Accumulator, other: Accumulator) -> None:
        into[self.slot] += other[self.slot]
        into[self.slot + 1] += other[self.slot + 1]

    def result(self, state: Accumulator) -> Any:
        count, total = state[self.slot : self.slot + 2]
        if not count:
            return None
        return total if -(2**63) <= total < 2**63 else float(total)


class _Average(_Sum):
    def result(self, state: Accumulator) -> Any:
        count, total = state[self.slot : self.slot + 2]
        return total / count if count else None


class _Deviation(_Function):
    """Welford's method on distances from the first value, which keeps small spreads exact."""

    blank = (0, 0, 0.0, 0.0)  # the count, the first value, the mean distance, and the squares
    counts = True

    def add(self, pairs: Additions) -> None:
        count, first, mean, squares = range(self.slot, self.slot + 4)
        column = self.column
        for state, reading in pairs:
            value = reading[column]
            if (type(value) is float and value == value) or type(value) is int:
                if not state[count]:
                    state[first] = value
                state[count] += 1
                distance = value - state[first]
                step = distance - state[mean]
                state[mean] += step / state[count]
                state[squares] += step * (distance - state[mean])

    def merge(self, into: Accumulator, other: Accumulator) -> None:
        slots = slice(self.slot, self.slot + 4)
        count, first, mean, squares = into[slots]
        more, its_first, its_mean, its_squares = other[slots]
        if not count:
            into[slots] = other[slots]
        elif more:
            step, both = (its_first - first) + (its_mean - mean), count + more
            squares += its_squares + step * step * count * more / both
            into[slots] = both, first, mean + step * more / both, squares

    def result(self, state: Accumulator) -> Any:
        count, _, _, squares = state[self.slot : self.slot + 4]
        return math.sqrt(abs(squares) / (count - 1)) if count > 1 else None


class _Least(_Function):
    blank = (None,)
    wants_less = True

    def add(self, pairs: Additions) -> None:
        slot, column, wants_less = self.slot, self.column, self.wants_less
        for state, reading in pairs:
            value, best = reading[column], state[slot]
            if type(value) is not float or type(best) is not float:
                self._offer(state, value)
            elif value < best if wants_less else value > best:
                state[slot] = value

    def merge(self, into: Accumulator, other: Accumulator) -> None:
        self._offer(into, other[self.slot])

    def _offer(self, state: Accumulator, value: Any) -> None:
        best, kind = state[self.slot], _KINDS.get(type(value))
        if kind is None or value != value:
            return
        if best is None or kind < _KINDS[type(best)]:
            state[self.slot] = value
        elif kind == _KINDS[type(best)]:
            state[self.slot] = min(best, value) if self.wants_less else max(best, value)


class _Greatest(_Least):
    wants_less = False


class _First(_Function):
    blank = (None, None)  # the value, and its reading's place in the order
    wants_less = True

    def add(self, pairs: Additions) -> None:
        for state, reading in pairs:
            self._offer(state, reading[self.column], list(reading[:GROUP]))

    def merge(self, into: Accumulator, other: Accumulator) -> None:
        self._offer(into, other[self.slot], other[self.slot + 1])

    def _offer(self, state: Accumulator, value: Any, place: list[Any]) -> None:
        best = state[self.slot + 1]
        if value is not None and (best is None or (place < best) == self.wants_less):
            state[self.slot : self.slot + 2] = value, place


class _Last(_First):
    wants_less = False


_FUNCTIONS: dict[str, type[_Function]] = {
    "count": _Count,
    "sum": _Sum,
    "avg": _Average,
    "stddev": _Deviation,
    "min": _Least,
    "max": _Greatest,
    "first": _First,
    "last": _Last,
}


class Aggregates:
    def __init__(self, plan: Plan) -> None:
        self._grouper = Grouper(plan.keys)
        self._blank: Accumulator = [0]
        self._functions: list[_Function] = []
        arguments: dict[str, Any] = {}  # by their spelling, since 1 equals 1.0 and TRUE
        for one in plan.aggregates:
            kind, column = _Rows if one.argument is None else _FUNCTIONS[one.function], 0
            if one.argument is not None:
                arguments[repr(one.argument)] = one.argument
                column = GROUP + 1 + list(arguments).index(repr(one.argument))
            self._functions.append(kind(len(self._blank), column))
            self._blank += kind.blank
        self._arguments = [of_notification(one) for one in arguments.values()]
        self.new = self._blank.copy

    def readings(self, notifications: Sequence[Notification]) -> list[Reading]:
        order = (map(read, notifications) for read in _ORDER)
        values = (map(read, notifications) for read in self._arguments)
        return list(zip(*order, self._grouper.groups(notifications), *values, strict=True))

    def add(self, states: Sequence[Accumulator], readings: Sequence[Reading]) -> None:
        """Add each reading to the state at the same place."""
        for state in states:
            state[0] += 1
        for function in self._functions:
            function.add(zip(states, readings, strict=True))

    def merge(self, into: Accumulator, other: Accumulator) -> Accumulator:
        into[0] += other[0]
        for function in self._functions:
            function.merge(into, other)
        return into

    def results(self, state: Accumulator) -> list[Any]:
        return [function.result(state) for function in self._functions]

    def checked(self, stored: Any) -> Accumulator:
        if type(stored) is not list or len(stored) != len(self._blank):
            raise ValueError("a group's state is not this query's")
        counts = [stored[0], *(stored[one.slot] for one in self._functions if one.counts)]
        if not all(type(count) is int and 0 <= count < _ABSURD_COUNT for count in counts):
            raise ValueError("a group's state has a count that cannot be true")
        check_publishable(self.results(self.merge(self.new(), stored)))
        return stored
