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
from datetime import timedelta
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from nexusnotify.model import EPOCH, Notification
from nexusnotify.query.plan import Expression
from nexusnotify.query.scalars import SCALARS
from nexusnotify.where.predicate import reader
from nexusnotify.where.text import like, words_of
from nexusnotify.where.tree import COMPARISONS, KINDS, Tree

PROPERTIES = ("time", "event", "source", "source_name", "seq", "location")
WINDOW_NAMES = ("window_start", "window_end", "incomplete")
CONSTANTS = ("value", "timestamp")
LEAVES = (*CONSTANTS, "field", "slot")
TEXT_TESTS = ("like", "ilike", "contains")

_Function = Callable[[Any], Any]  # of a notification or a group


def of_notification(expression: Expression) -> Callable[[Notification], Any]:
    """The function raises nothing, on any data. A condition holds if the result `is True`."""
    return _build(expression)


def of_group(expression: Expression) -> Callable[[Sequence[Any]], Any]:
    """As `of_notification`, for the list that `Plan` describes."""
    return _build(expression)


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


def _build(expression: Expression) -> _Function:
    operation, *arguments = expression
    if operation == "field":
        return _field(arguments[0])
    if operation == "slot":
        return itemgetter(arguments[0])
    if operation in CONSTANTS:
        value = constant(expression)
        return lambda _: value
    if operation == "in":
        return _among(_build(arguments[0]), arguments[1:])
    if operation in TEXT_TESTS:
        return _on_text(operation, _build(arguments[0]), constant(arguments[1]))
    parts = list(map(_build, arguments))
    if operation in _LAZY:
        return _LAZY[operation](parts)
    compute = _STRICT[operation]
    if len(parts) == 1:
        (only,) = parts
        return lambda row: compute(only(row))
    if len(parts) == 2:
        left, right = parts
        return lambda row: compute(left(row), right(row))
    return lambda row: compute(*[part(row) for part in parts])


def _field(path: Tree) -> _Function:
    root, *steps = path
    if not steps:
        return attrgetter(root)
    if root == "data" and len(steps) == 1 and type(name := steps[0]) is str:
        return lambda one: data.get(name) if type(data := one.data) is dict else None
    whole, read = attrgetter(root), reader(["data", *steps])
    return lambda one: read(whole(one), None, None)


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool | None]:
    def apply(left: Any, right: Any) -> bool | None:
        if KINDS.get(type(left), False) == KINDS.get(type(right)) and (
            left == left and right == right
        ):
            return compare(left, right)
        return None

    return apply


_COMPARED = {sign: _comparison(compare) for sign, compare in COMPARISONS.items()}
_equal, _at_most = _COMPARED["="], _COMPARED["<="]


def _between(value: Any, low: Any, high: Any) -> bool | None:
    above, below = _at_most(low, value), _at_most(value, high)
    return False if below is False else above and below


def _is(truth: bool, value: object) -> bool | None:
    """As in conditions, it is unknown of a value that is neither a boolean nor null."""
    return value is truth if value is None or type(value) is bool else None


def _among(read: _Function, members: list[Expression]) -> _Function:
    listed: dict[str | None, set[Any]] = {}  # by kind, since TRUE is not 1
    for value in (constant(one) for one in members if one[0] in CONSTANTS):
        listed.setdefault(KINDS.get(type(value)), set()).add(value)
    computed = [_build(one) for one in members if one[0] not in CONSTANTS]

    def holds(row: Any) -> bool | None:
        value = read(row)
        kind = KINDS.get(type(value))
        if kind is None or value != value:
            return None
        if value in listed.get(kind, ()):
            return True
        is_unknown = len(listed) > (kind in listed)
        for member in computed:
            if found := _equal(value, member(row)):
                return True
            is_unknown = is_unknown or found is None
        return None if is_unknown else False

    return holds


def _on_text(operation: str, read: _Function, argument: str) -> _Function:
    if operation == "contains":
        words = words_of(argument)
        return lambda row: words <= words_of(text) if type(text := read(row)) is str else None
    matches = like(argument, any_case=operation == "ilike")
    return lambda row: matches(text) if type(text := read(row)) is str else None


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
    return _case_of([lambda _: True, *parts])


def _case_of(parts: list[_Function]) -> _Function:
    read, *pairs, otherwise = parts
    branches = list(zip(pairs[::2], pairs[1::2], strict=True))

    def choose(row: Any) -> Any:
        value = read(row)
        for match, result in branches:
            if _equal(value, match(row)):
                return result(row)
        return otherwise(row)

    return choose


_LAZY: dict[str, Callable[[list[_Function]], _Function]] = {
    "and": partial(_join, False),
    "or": partial(_join, True),
    "coalesce": _coalesce,
    "case": _case,
    "case of": _case_of,
}
_STRICT: dict[str, Callable[..., Any]] = {
    **SCALARS,
    **_COMPARED,
    "between": _between,
    "not": lambda value: not value if type(value) is bool else None,
    "null": lambda value: value is None,
    "is true": partial(_is, True),
    "is false": partial(_is, False),
}
