"""Each aggregate function: how it adds readings to its slots of a state, and merges two."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import Any, ClassVar

from nexusnotify.model import EPOCH
from nexusnotify.units.conversion import Linear
from nexusnotify.wire.spelled import number_in, time_in

Accumulator = list[Any]
# Time, source and number, which order readings; the group; and the value of each argument.
Reading = tuple[Any, ...]
Additions = Iterable[tuple[Accumulator, Reading]]
TIME, SEQ, GROUP = 0, 2, 3
LEFT_OUT = -3  # the slot that counts the readings which WHERE failed for a number in text
MISTYPED = -2  # the slot which is 1 if some value was of the wrong type

# Among values of several kinds, min and max keep to the first kind here.
_KINDS = {int: 0, float: 0, str: 1, datetime: 2, bool: 3, bytes: 4}


class Function:
    blank: ClassVar[tuple[Any, ...]] = ()
    counts = False  # its first slot is a number of readings
    has_unit = True  # its result depends on the unit of its argument
    spare = 0  # a further slot, after those of all functions, since older states lack it
    needs_spare = False

    def __init__(self, slot: int, column: int) -> None:
        self.slot = slot
        self.column = column

    def add(self, pairs: Additions) -> None:
        pass

    def merge(self, into: Accumulator, other: Accumulator) -> None:
        pass

    def result(self, state: Accumulator) -> Any:
        return state[self.slot]

    def has_number(self, state: Accumulator) -> bool:
        return bool(state[self.slot]) if self.counts else type(state[self.slot]) in (int, float)

    def convert(self, state: Accumulator, change: Linear) -> None:
        """Put its slots in another unit. They must hold a number."""
        state[self.slot] = change.of(state[self.slot])

    def is_misordered(self, state: Accumulator) -> bool:
        return False


class Rows(Function):
    has_unit = False

    def result(self, state: Accumulator) -> Any:
        return state[0] - state[LEFT_OUT]


class _Count(Function):
    blank = (0,)
    counts = True
    has_unit = False

    def add(self, pairs: Additions) -> None:
        count, column = self.slot, self.column
        for state, reading in pairs:
            if reading[column] is not None:
                state[count] += 1

    def merge(self, into: Accumulator, other: Accumulator) -> None:
        into[self.slot] += other[self.slot]


class UnitName(_Count):
    """It counts numbers. Its result, the name of their unit, is put in where they are converted."""

    has_unit = True

    def add(self, pairs: Additions) -> None:
        for state, reading in pairs:
            value = reading[self.column]
            state[self.slot] += type(value) in (int, float) and value == value

    def result(self, state: Accumulator) -> Any:
        return None

    def convert(self, state: Accumulator, change: Linear) -> None:
        pass


class _Sum(Function):
    blank = (0, 0)
    counts = True

    def add(self, pairs: Additions) -> None:
        count, total, column = self.slot, self.slot + 1, self.column
        for state, reading in pairs:
            value = reading[column]
            if (type(value) is float and value == value) or type(value) is int:
                state[count] += 1
                state[total] += value
            elif value is not None and value == value:
                state[MISTYPED] = 1

    def merge(self, into: Accumulator, other: Accumulator) -> None:
        into[self.slot] += other[self.slot]
        into[self.slot + 1] += other[self.slot + 1]

    def result(self, state: Accumulator) -> Any:
        count, total = state[self.slot : self.slot + 2]
        if not count:
            return None
        return total if -(2**63) <= total < 2**63 else float(total)

    def convert(self, state: Accumulator, change: Linear) -> None:
        state[self.slot + 1] = change.of(state[self.slot + 1], count=state[self.slot])


class _Average(_Sum):
    def result(self, state: Accumulator) -> Any:
        count, total = state[self.slot : self.slot + 2]
        return total / count if count else None


class _Deviation(Function):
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
            elif value is not None and value == value:
                state[MISTYPED] = 1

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

    def convert(self, state: Accumulator, change: Linear) -> None:
        slots, factor = slice(self.slot + 1, self.slot + 4), change.times / change.over
        first, mean, squares = state[slots]
        state[slots] = change.of(first), mean * factor, squares * factor * factor


class _Least(Function):
    """Its spare slot has the best of the numbers and times that were spelled in text."""

    blank = (None,)
    needs_spare = True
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
        if other[self.spare] is not None:
            self._offer_spelled(into, other[self.spare])

    def is_misordered(self, state: Accumulator) -> bool:
        best = state[self.slot]
        return type(best) is str and _spelled(best) != state[self.spare]

    def _offer_spelled(self, state: Accumulator, number: float | None) -> None:
        best = state[self.spare]
        if number is not None and (best is None or (number < best) == self.wants_less):
            state[self.spare] = number

    def _offer(self, state: Accumulator, value: Any) -> None:
        if value is None or value != value:
            return
        best, kind = state[self.slot], _KINDS.get(type(value))
        best_kind = None if best is None else _KINDS[type(best)]
        if kind is None or (best_kind is not None and kind != best_kind):
            state[MISTYPED] = 1
        if kind is None:
            return
        if type(value) is str:
            self._offer_spelled(state, _spelled(value))
        if kind == best_kind:
            if value < best if self.wants_less else value > best:
                state[self.slot] = value
        elif best_kind is None or kind < best_kind:
            state[self.slot] = value


def _spelled(text: str) -> float | None:
    if moment := time_in(text):
        return (moment - EPOCH).total_seconds()
    return None if (number := number_in(text)) is None else float(number)


class _Greatest(_Least):
    wants_less = False


class _First(Function):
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


FUNCTIONS: dict[str, type[Function]] = {
    "count": _Count,
    "sum": _Sum,
    "avg": _Average,
    "stddev": _Deviation,
    "min": _Least,
    "max": _Greatest,
    "first": _First,
    "last": _Last,
    "unit": UnitName,
}
