"""Turns a plan's expressions into functions. Nodes run these, so no parser is needed here.

    ["value", VALUE]   ["timestamp", MICROSECONDS]
    ["field", PATH]                     as in conditions, or led by one of `PROPERTIES`
    ["slot", POSITION]                  in a group
    ["and" | "or" | "coalesce", X...]   ["not" | "null" | "is true" | "is false", X]
    [COMPARISON, X, X]   ["between", X, LOW, HIGH]   ["in", X, MEMBER...]
    ["like" | "ilike" | "contains", X, ["value", TEXT]]
    ["case", TEST, RESULT, ..., OTHERWISE]   ["case of", X, MATCH, RESULT, ..., OTHERWISE]
    [SCALAR, X...]

None is SQL's NULL, and unknown. Checkpoints hold a hash of these forms, so they must not change.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from nexusnotify.model import EPOCH, Notification
from nexusnotify.query.plan import Expression
from nexusnotify.query.scalars import SCALARS
from nexusnotify.where.comparison import Comparison, Operand, comparison
from nexusnotify.where.predicate import reader
from nexusnotify.where.text import like, words_of
from nexusnotify.where.tree import COMPARISONS, KINDS, Tree
from nexusnotify.wire.spelled import time_in

PROPERTIES = ("time", "event", "source", "source_name", "seq", "location")
WINDOW_NAMES = ("window_start", "window_end", "incomplete")
CONSTANTS = ("value", "timestamp")
LEAVES = (*CONSTANTS, "field", "slot")
TEXT_TESTS = ("like", "ilike", "contains")

_Function = Callable[[Any], Any]  # of a notification or a group
OnMistyped = Callable[[Any], object]

_OPERANDS: dict[str, Operand] = {
    "field": "field",
    "slot": "field",
    "value": "literal",
    "timestamp": "literal",
}
_OF_NUMBERS = SCALARS.keys() - {"lower", "upper"}


def _ignore(_row: Any) -> None:
    pass


def of_notification(
    expression: Expression, on_mistyped: OnMistyped = _ignore
) -> Callable[[Notification], Any]:
    """The function raises nothing, on any data. A condition holds if the result `is True`.

    `on_mistyped` gets each notification for which an operation met a value of the wrong type.
    """
    return _build(expression, on_mistyped)


def of_group(expression: Expression) -> Callable[[Sequence[Any]], Any]:
    """As `of_notification`, for the list that `Plan` describes."""
    return _build(expression, _ignore)


def walk(expression: Expression) -> Iterator[Expression]:
    """The expression and all that it holds, from left to right."""
    waiting = [expression]
    while waiting:
        yield (one := waiting.pop())
        if one[0] not in LEAVES:
            waiting.extend(one[:0:-1])


def constant(expression: Expression) -> Any:
    operation, value = expression
    return value if operation == "value" else EPOCH + timedelta(microseconds=value)


def _build(expression: Expression, report: OnMistyped) -> _Function:
    operation, *arguments = expression
    if operation == "field":
        return _field(arguments[0])
    if operation == "slot":
        return itemgetter(arguments[0])
    if operation in CONSTANTS:
        value = constant(expression)
        return lambda _: value
    if operation == "in":
        return _among(arguments[0], arguments[1:], report)
    if operation == "between":
        return _between(*arguments, report=report)
    if operation == "case of":
        return _case_of(arguments, report)
    parts = [_build(one, report) for one in arguments]
    if operation in _LAZY:
        return _LAZY[operation](parts)
    if operation in TEXT_TESTS:
        return _strict(operation, _on_text(operation, constant(arguments[1])), parts[:1], report)
    if operation in COMPARISONS:
        return _strict(operation, _compared(*expression), parts, report)
    return _strict(operation, _STRICT[operation], parts, report)


def _strict(
    operation: str, compute: Callable[..., Any], parts: list[_Function], report: OnMistyped
) -> _Function:
    unknown = partial(_unknown, report, operation in _OF_NUMBERS)
    if len(parts) == 1:
        (only,) = parts

        def of_one(row: Any) -> Any:
            result = compute(value := only(row))
            return unknown(row, value) if result is None else result

        return of_one
    left, right = parts

    def of_two(row: Any) -> Any:
        result = compute(one := left(row), other := right(row))
        return unknown(row, one, other) if result is None else result

    return of_two


def _unknown(report: OnMistyped, takes_numbers: bool, row: Any, *values: Any) -> None:
    """An operation gave NULL. Unless a NULL, a NaN or a number explains that, a type was wrong."""
    if any(one is None or one != one for one in values):
        return
    if not takes_numbers or any(type(one) not in (int, float) for one in values):
        report(row)


def _field(path: Tree) -> _Function:
    root, *steps = path
    if not steps:
        return attrgetter(root)
    if root == "data" and len(steps) == 1 and type(name := steps[0]) is str:
        return lambda one: data.get(name) if type(data := one.data) is dict else None
    whole, read = attrgetter(root), reader(["data", *steps])
    return lambda one: read(whole(one), None, None)


def _compared(sign: str, left: Expression, right: Expression) -> Comparison:
    return comparison(sign, *(_OPERANDS.get(one[0], "computed") for one in (left, right)))


def _test(
    sign: str, subject: Expression, other: Expression, report: OnMistyped
) -> Callable[[Any, Any], bool | None]:
    """Of a row and the subject's value, so that several tests compute that once."""
    compare, read = _compared(sign, subject, other), _build(other, report)

    def holds(row: Any, value: Any) -> bool | None:
        result = compare(value, its := read(row))
        if result is None:
            _unknown(report, False, row, value, its)
        return result

    return holds


def _between(subject: Expression, *ends: Expression, report: OnMistyped) -> _Function:
    read = _build(subject, report)
    is_above, is_below = (
        _test(">=", subject, ends[0], report),
        _test("<=", subject, ends[1], report),
    )

    def holds(row: Any) -> bool | None:
        above, below = is_above(row, value := read(row)), is_below(row, value)
        return False if below is False else above and below

    return holds


def _is(truth: bool, value: object) -> bool | None:
    """As in conditions, it is unknown of a value that is neither a boolean nor null."""
    return value is truth if value is None or type(value) is bool else None


def _among(subject: Expression, members: list[Expression], report: OnMistyped) -> _Function:
    listed: dict[str | None, set[Any]] = {}  # by kind, since TRUE is not 1
    for value in (constant(one) for one in members if one[0] in CONSTANTS):
        listed.setdefault(KINDS.get(type(value)), set()).add(value)
    computed = [_test("=", subject, one, report) for one in members if one[0] not in CONSTANTS]
    read, has_kinds = _build(subject, report), any(listed)
    times = listed.get(KINDS[datetime]) if subject[0] not in CONSTANTS else None

    def holds(row: Any) -> bool | None:
        value = read(row)
        if value is None or value != value:
            return None
        kind, compared = KINDS.get(type(value)), 0
        if kind and kind in listed:
            if value in listed[kind]:
                return True
            compared += 1
        if times and type(value) is str and (moment := time_in(value)):
            if moment in times:
                return True
            compared += 1
        if has_kinds and not compared:
            report(row)
        is_unknown = len(listed) > compared
        for member in computed:
            if found := member(row, value):
                return True
            is_unknown = is_unknown or found is None
        return None if is_unknown else False

    return holds


def _on_text(operation: str, argument: str) -> Callable[[Any], bool | None]:
    if operation == "contains":
        words = words_of(argument)
        return lambda text: words <= words_of(text) if type(text) is str else None
    matches = like(argument, any_case=operation == "ilike")
    return lambda text: matches(text) if type(text) is str else None


def _join(decisive: bool, parts: list[_Function]) -> _Function:
    """One false part decides an AND, and one true part an OR."""
    neutral = not decisive

    def holds(row: Any) -> bool | None:
        result: bool | None = neutral
        for part in parts:
            value = part(row)
            if value is decisive:
                return not neutral
            if value is not neutral:
                result = None
        return result

    return holds


def _coalesce(parts: list[_Function]) -> _Function:
    def choose(row: Any) -> Any:
        for part in parts:
            if (value := part(row)) is not None:
                return value
        return None

    return choose


def _case(parts: list[_Function]) -> _Function:
    *pairs, otherwise = parts
    branches = list(zip(pairs[::2], pairs[1::2], strict=True))

    def choose(row: Any) -> Any:
        for test, result in branches:
            if test(row) is True:
                return result(row)
        return otherwise(row)

    return choose


def _case_of(arguments: list[Expression], report: OnMistyped) -> _Function:
    subject, *pairs, last = arguments
    read, otherwise = _build(subject, report), _build(last, report)
    branches = [
        (_test("=", subject, match, report), _build(result, report))
        for match, result in zip(pairs[::2], pairs[1::2], strict=True)
    ]

    def choose(row: Any) -> Any:
        value = read(row)
        for matches, result in branches:
            if matches(row, value):
                return result(row)
        return otherwise(row)

    return choose


_LAZY: dict[str, Callable[[list[_Function]], _Function]] = {
    "and": partial(_join, False),
    "or": partial(_join, True),
    "coalesce": _coalesce,
    "case": _case,
}
_STRICT: dict[str, Callable[..., Any]] = {
    **SCALARS,
    "not": lambda value: not value if type(value) is bool else None,
    "null": lambda value: value is None,
    "is true": partial(_is, True),
    "is false": partial(_is, False),
}
