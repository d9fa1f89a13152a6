"""Aggregates that take readings one by one, and whose states can be merged.

A group's state is one flat list: its number of readings, a few slots for each aggregate, two that
tell of wrong types, and its *parts*. A part is a label and the state of the readings that came in
those units. Parts are converted only for a result, so the order of readings is no matter. They are
replaced and never changed, so a shallow copy of a state is a whole one.

A reading that has units or a wrong type has two more items: its label, and the slot that notes its
fault. Either may be None.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import msgspec

from nexusnotify.limits import quoted
from nexusnotify.model import Notification
from nexusnotify.query.accumulators import (
    FUNCTIONS,
    GROUP,
    LEFT_OUT,
    MISTYPED,
    SEQ,
    TIME,
    Accumulator,
    Function,
    Reading,
    Rows,
    UnitName,
)
from nexusnotify.query.codec import check_publishable
from nexusnotify.query.expressions import of_notification
from nexusnotify.query.groups import Grouper
from nexusnotify.query.measures import Label, common_unit, label_of, units_in
from nexusnotify.query.plan import Plan
from nexusnotify.query.spelling import spell
from nexusnotify.tasks import log
from nexusnotify.units.conversion import linear
from nexusnotify.where.numeric import numeric_paths
from nexusnotify.where.predicate import decode, predicate
from nexusnotify.wire.places import Unit

__all__ = ["GROUP", "SEQ", "TIME", "Accumulator", "Aggregates", "Reading"]

MAX_PARTS = 64

_Part = Sequence[Any]  # a label and a state
_PARTS = -1
_TOO_MANY: Label = b""  # of the one part into which more than MAX_PARTS are merged
_CONTEXT, _SOURCE, _UNITS = map(attrgetter, ("_context", "source", "units"))
_TIME, _SEQ, _DATA = map(attrgetter, ("_time_us", "seq", "data"))
_UNPARSED = frozenset({str, bytes})  # such as JSON that was published as text, which has no fields
_ABSURD_COUNT = 2**48  # low enough that no merging of stored counts passes 64 bits


class Aggregates:
    def __init__(self, plan: Plan) -> None:
        self._mistyped: set[int] = set()  # the ids of notifications, while they are read
        self._grouper = Grouper(plan.keys, self._note_mistyped)
        self._blank: Accumulator = [0]
        self._functions: list[Function] = []
        arguments: dict[str, Any] = {}  # by their spelling, since 1 equals 1.0 and TRUE
        for one in plan.aggregates:
            kind, column = Rows if one.argument is None else FUNCTIONS[one.function], 0
            if one.argument is not None:
                arguments[repr(one.argument)] = one.argument
                column = GROUP + 1 + list(arguments).index(repr(one.argument))
            self._functions.append(kind(len(self._blank), column))
            self._blank += kind.blank
        self._first_version_length = len(self._blank)
        self._ordering = [one for one in self._functions if one.needs_spare]
        for function in self._ordering:
            function.spare = len(self._blank)
            self._blank.append(None)
        self._blank += [0, 0, None]
        self.new = self._blank.copy

        self._expressions = list(arguments.values())
        self._arguments = [of_notification(one, self._note_mistyped) for one in self._expressions]
        self._reads_fields = "['field', ['data', " in repr(self._expressions)
        self._width = GROUP + 1 + len(arguments)
        # For each argument, the functions whose results depend on its unit.
        self._measuring = [
            [one for one in self._functions if one.has_unit and one.column == column]
            for column in range(GROUP + 1, self._width)
        ]
        pairs = zip(self._expressions, self._measuring, strict=True)
        measured = [expression if functions else None for expression, functions in pairs]
        self._label_of = lru_cache(maxsize=256)(partial(label_of, measured))
        self._pushed = plan.pushed
        paths = numeric_paths(decode(plan.pushed)) if plan.pushed else ()
        self._tested = [of_notification(["field", path]) for path in paths]
        self._first_units: dict[int, Unit] = {}
        self._warned: set[object] = set()

    def readings(self, notifications: Sequence[Notification]) -> list[Reading]:
        contexts = list(map(_CONTEXT, notifications))
        sources: Iterable[str] = map(_SOURCE, contexts)
        count = len(contexts)
        if count and contexts[0] is contexts[-1] and contexts.count(contexts[0]) == count:
            sources, contexts = [contexts[0].source] * count, contexts[:1]  # as is usual
        order = map(_TIME, notifications), sources, map(_SEQ, notifications)
        values = (map(read, notifications) for read in self._arguments)
        readings = list(zip(*order, self._grouper.groups(notifications), *values, strict=True))
        left_out = self._left_out(notifications)
        if self._reads_fields and not _UNPARSED.isdisjoint(map(type, map(_DATA, notifications))):
            self._mistyped.update(id(one) for one in notifications if type(one.data) in _UNPARSED)
        if not left_out and not self._mistyped and not any(map(_UNITS, contexts)):
            return readings
        mistyped, self._mistyped = self._mistyped, set()
        units, label, nulls = None, None, [None] * len(self._arguments)
        for row, one in enumerate(notifications):
            if one._context.units is not units:
                units = one._context.units
                label = self._label_of(units)
            if row in left_out:
                readings[row] = (*readings[row][: GROUP + 1], *nulls, None, LEFT_OUT)
            elif label or id(one) in mistyped:
                readings[row] += (label, MISTYPED if id(one) in mistyped else None)
        return readings

    def add(self, states: Sequence[Accumulator], readings: Sequence[Reading]) -> None:
        """Add each reading to the state at the same place."""
        for state in states:
            state[0] += 1
        parts: Iterable[tuple[Accumulator, _Part]] = ()
        if sum(map(len, readings)) > self._width * len(readings):
            states, parts = self._share_out(states, readings)
        for function in self._functions:
            function.add(zip(states, readings, strict=True))
        for state, part in parts:
            self._add_parts(state, [part])

    def merge(self, into: Accumulator, other: Accumulator) -> Accumulator:
        into[0] += other[0]
        for function in self._functions:
            function.merge(into, other)
        if other[MISTYPED] or other[LEFT_OUT]:
            into[MISTYPED] |= other[MISTYPED]
            into[LEFT_OUT] += other[LEFT_OUT]
        if other[_PARTS]:
            self._add_parts(into, other[_PARTS])
        return into

    def results(self, state: Accumulator) -> list[Any]:
        if not state[_PARTS]:
            return [function.result(state) for function in self._functions]
        whole, settled, _ = self._in_one_unit(state)
        return [settled[one] if one in settled else one.result(whole) for one in self._functions]

    def is_doubtful(self, state: Accumulator) -> bool:
        """Whether the types or the units of its readings may have made a result wrong."""
        problem = None
        if state[_PARTS]:
            state, _, problem = self._in_one_unit(state)
        if state[MISTYPED]:
            problem = "a value is of the wrong type (for numbers in text, write CAST(x AS DOUBLE))"
        if state[LEFT_OUT]:
            problem = "WHERE leaves out numbers that came as text (write CAST(x AS DOUBLE))"
        for function in self._ordering:
            if function.is_misordered(state):
                problem = (
                    f"{self._name(function.column - GROUP - 1)} has numbers or times in text, "
                    "which min and max order as text (for numbers, write CAST(x AS DOUBLE))"
                )
        if problem:
            self._warn(problem, f"a query marks rows as incomplete, since {problem}")
        return problem is not None

    def checked(self, stored: Any) -> Accumulator:
        if type(stored) is list and len(stored) == self._first_version_length:
            stored = stored + self._blank[len(stored) :]
            self._check_slots(stored)
            stored = self.merge(self.new(), stored)  # which fills the spare slots
        self._check_slots(stored)
        for label, part in stored[_PARTS] or ():
            self._check_slots(part)
            if part[_PARTS] or (
                label != _TOO_MANY and len(units_in(label)) != len(self._arguments)
            ):
                raise ValueError("a group's state has units that are not this query's")
        check_publishable(self.results(self.merge(self.new(), stored)))
        state: Accumulator = stored
        return state

    def _check_slots(self, stored: Any) -> None:
        if type(stored) is not list or len(stored) != len(self._blank):
            raise ValueError("a group's state is not this query's")
        counts = [stored[0], stored[LEFT_OUT], stored[MISTYPED]]
        counts += [stored[one.slot] for one in self._functions if one.counts]
        if not all(type(count) is int and 0 <= count < _ABSURD_COUNT for count in counts):
            raise ValueError("a group's state has a count that cannot be true")
        if any(type(stored[one.spare]) not in (int, float, type(None)) for one in self._ordering):
            raise ValueError("a group's state has a least or greatest number that is none")

    def _left_out(self, notifications: Sequence[Notification]) -> Collection[int]:
        """The rows that came only because the subscription's condition is the widened one."""
        for read in self._tested:
            if self._pushed and str in map(type, map(read, notifications)):
                holds, rows = predicate(self._pushed), enumerate(notifications)
                return {row for row, one in rows if not holds(one.data, one.key, one.headers)}
        return ()

    def _note_mistyped(self, one: Notification) -> None:
        self._mistyped.add(id(one))

    def _share_out(
        self, states: Sequence[Accumulator], readings: Sequence[Reading]
    ) -> tuple[list[Accumulator], Iterable[tuple[Accumulator, _Part]]]:
        """The state that takes each reading, and the new parts with the states that they are of."""
        takers, width = [], self._width
        parts: dict[tuple[int, Label], tuple[Accumulator, _Part]] = {}
        for state, reading in zip(states, readings, strict=True):
            label, fault = reading[width:] or (None, None)
            if fault == LEFT_OUT:
                state[LEFT_OUT] += 1
            elif fault:
                state[MISTYPED] = 1
            if label and (id(state), label) not in parts:
                parts[id(state), label] = state, (label, self.new())
            takers.append(parts[id(state), label][1][1] if label else state)
        return takers, parts.values()

    def _add_parts(self, state: Accumulator, more: Iterable[_Part]) -> None:
        parts = dict(state[_PARTS] or ())
        for label, part in more:
            parts[label] = self.merge(parts[label].copy(), part) if label in parts else part
        if len(parts) > MAX_PARTS or _TOO_MANY in parts:
            whole = self.new()
            for part in parts.values():
                self.merge(whole, part)
            parts = {_TOO_MANY: whole}
        state[_PARTS] = [[label, parts[label]] for label in sorted(parts)]

    def _in_one_unit(
        self, state: Accumulator
    ) -> tuple[Accumulator, dict[Function, Any], str | None]:
        """A state with no parts, the results that it does not give, and any cause for doubt."""
        whole, problem = [*state[:_PARTS], None], None
        parts = [(label, part.copy()) for label, part in state[_PARTS]]
        settled: dict[Function, Any] = {}
        for at, functions in enumerate(self._measuring):
            if parts[0][0] == _TOO_MANY:
                settled |= dict.fromkeys(functions)
                problem = f"a group has over {MAX_PARTS} sets of units (give the query units)"
                continue
            held = [(None, whole), *((units_in(label)[at], part) for label, part in parts)]
            held = [one for one in held if any(f.has_number(one[1]) for f in functions)]
            units = frozenset(unit for unit, _ in held if unit)
            if not units:
                continue
            if (common := common_unit(units)) is None:
                settled |= dict.fromkeys(functions)
                problem = f"{self._name(at)} has units that do not convert (give the query units)"
                continue
            settled |= {one: common.name or None for one in functions if type(one) is UnitName}
            for unit, part in held:
                if unit is None:
                    problem = f"only some values of {self._name(at)} have a unit (advertise it)"
                elif change := linear(unit, common):
                    for function in functions:
                        if function.has_number(part):
                            function.convert(part, change)
            self._note_units(at, units)
        for _, part in parts:
            self.merge(whole, part)
        return whole, settled, problem

    def _note_units(self, at: int, units: Iterable[Unit]) -> None:
        """Rows in different units are each right, but look alike."""
        for unit in units:
            first = self._first_units.setdefault(at, unit)
            if msgspec.structs.replace(unit, name=first.name) != first:
                self._warn(
                    at,
                    f"a query reads {self._name(at)} in several units, so its rows may differ in "
                    "theirs (give the query units, or select unit(x) to see each row's)",
                )

    def _name(self, at: int) -> str:
        return quoted(spell(self._expressions[at]))

    def _warn(self, topic: object, text: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("%s", text)
