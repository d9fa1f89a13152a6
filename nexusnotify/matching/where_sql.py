"""Translates a sqlglot expression into a condition's tree, wherever in a statement it stood."""

import math
import re
from datetime import UTC, datetime
from typing import Any

from sqlglot import exp

from nexusnotify.errors import InvalidCondition
from nexusnotify.limits import MAX_DATA_DEPTH, quoted
from nexusnotify.matching.where_text import words_of
from nexusnotify.matching.where_tree import COMPARISONS, KINDS, ORDERS, ROOTS, Tree, joined

_Node = Any  # sqlglot's base class has changed its name between releases
_OPERATORS = {exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=", exp.EQ: "=", exp.NEQ: "<>"}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "=": "<>", "<>": "="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "<>": "<>"}
_FIELDS = (exp.Column, exp.Dot, exp.Bracket)
_TIMES = ("timestamp", "timestamptz", "date")


class Fault(InvalidCondition):
    """`offset` is the place in the text, for whoever has the text to point at."""

    def __init__(self, problem: str, offset: int = 0) -> None:
        super().__init__(problem)
        self.offset = offset


def translate(node: _Node, negated: bool = False) -> Tree:
    """Raises Fault. `where_tree.encode` checks the result against the limits."""
    while isinstance(node, exp.Paren | exp.Not):
        node, negated = node.this, negated != isinstance(node, exp.Not)
    negated = negated != bool(node.args.get("negate"))
    if isinstance(node, exp.And | exp.Or):
        join = "and" if isinstance(node, exp.And) != negated else "or"
        return joined(join, [translate(part, negated) for part in node.flatten(unnest=False)])
    if type(node) in _OPERATORS:
        return _comparison(_OPERATORS[type(node)], node.this, node.expression, negated)
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        low = _comparison(">=", node.this, node.args["low"], negated)
        high = _comparison("<=", node.this, node.args["high"], negated)
        return joined("or" if negated else "and", [low, high])
    if isinstance(node, exp.In):
        return _membership(node, negated)
    if isinstance(node, exp.Is):
        return _identity(node, negated)
    if isinstance(node, exp.Escape):
        return _like(node.this, node.expression, negated != bool(node.this.args.get("negate")))
    if isinstance(node, exp.Like | exp.ILike):
        return _like(node, None, negated)
    if isinstance(node, exp.Contains):
        return _keywords(node, negated)
    if isinstance(node, exp.Boolean):
        return _constant(node.this != negated)
    if isinstance(node, _FIELDS):
        return ["in", _path(node), [not negated]]
    raise _fault(node, "a test is needed here, as in speed > 30")


def _constant(truth: bool) -> Tree:
    return ["and" if truth else "or"]


def _comparison(operator: str, left: _Node, right: _Node, negated: bool) -> Tree:
    if operator not in ORDERS:
        _refuse_double_quotes(left, right)
    operator = _OPPOSITE[operator] if negated else operator
    one, other = _operand(left), _operand(right)
    if one is None or other is None:
        raise _fault(left.parent, "a comparison with NULL is never true; write IS [NOT] NULL")
    if type(other) is list and (type(one) is not list or repr(other) < repr(one)):
        operator, one, other = _MIRRORED[operator], other, one
    if type(one) is not list:
        return _constant(
            KINDS[type(one)] == KINDS[type(other)] and COMPARISONS[operator](one, other)
        )
    if type(other) is list or operator in ORDERS:
        return [operator, one, other]
    if type(other) is bool:
        return ["in", one, [other == (operator == "=")]]
    return ["in" if operator == "=" else "not in", one, [other]]


def _refuse_double_quotes(left: _Node, right: _Node) -> None:
    """Beside a bare name they were nearly always meant for text, and nothing would match."""
    is_lone = isinstance(right, exp.Column) and len(right.parts) == 1
    if is_lone and right.this.quoted and isinstance(left, _FIELDS) and not _is_quoted(left):
        name = quoted(right.name)[1:-1]
        raise _fault(
            right, f"double quotes name a field; write '{name}' for text, or data.\"{name}\""
        )


def _is_quoted(field: _Node) -> bool:
    return isinstance(field, exp.Column) and bool(field.parts[0].args.get("quoted"))


def _membership(node: _Node, negated: bool) -> Tree:
    if not node.expressions:
        raise _fault(node, "IN needs a list of values, as in route IN ('1', '803')")
    parts = [
        _constant(False)
        if isinstance(member, exp.Null)
        else _comparison("=", node.this, member, negated)
        for member in node.expressions
    ]
    return joined("and" if negated else "or", parts)


def _identity(node: _Node, negated: bool) -> Tree:
    path, what = _path(node.this), node.expression
    if isinstance(what, exp.Null):
        return ["not null" if negated else "null", path, None]
    if not isinstance(what, exp.Boolean):
        raise _fault(what, "IS takes NULL, TRUE or FALSE; compare values with =")
    if negated:
        return joined("or", [["in", path, [not what.this]], ["null", path, None]])
    return ["in", path, [what.this]]


def _like(node: _Node, escape: _Node | None, negated: bool) -> Tree:
    if not isinstance(node, exp.Like | exp.ILike):
        raise _fault(node, "ESCAPE belongs after LIKE")
    pattern = _text(node.expression)
    if escape is None:
        pattern = pattern.replace("\\", "\\\\")
    elif len(mark := _text(escape)) != 1:
        raise _fault(escape, "ESCAPE takes one character")
    else:
        pieces = re.findall(f"{re.escape(mark)}?.", pattern, re.DOTALL)
        if pieces and pieces[-1] == mark:
            raise _fault(node.expression, "the pattern ends in its escape character; double it")
        pattern = "".join(
            "\\" + piece[-1] if piece == "\\" or piece[1:] in ("%", "_", "\\") else piece[-1]
            for piece in pieces
        )
    operation = "ilike" if isinstance(node, exp.ILike) else "like"
    return [f"not {operation}" if negated else operation, _path(node.this), pattern]


def _keywords(node: _Node, negated: bool) -> Tree:
    words = words_of(_text(node.expression))
    if not words or len(list(node.iter_expressions())) != 2:
        raise _fault(node, "CONTAINS takes a field and words, as in CONTAINS(title, 'fire alarm')")
    return ["not contains" if negated else "contains", _path(node.this), " ".join(sorted(words))]


def _operand(node: _Node) -> Any:
    """A path, which is a list, or a value."""
    node = node.unnest()
    if isinstance(node, _FIELDS):
        return _path(node)
    if isinstance(node, exp.Null):
        return None
    if isinstance(node, exp.Boolean) or node.is_string:
        return node.this
    if isinstance(node, exp.Cast) and node.to.is_type(*_TIMES):
        return _timestamp(node.this)
    return _number(node)


def _number(node: _Node) -> int | float:
    sign = 1
    while isinstance(node, exp.Neg | exp.Paren):
        node, sign = node.this, -sign if isinstance(node, exp.Neg) else sign
    if not isinstance(node, exp.Literal) or node.is_string:
        raise _fault(node, "a field or a plain value is needed here")
    digits = node.this
    try:
        value = sign * (int(digits) if digits.isdigit() and len(digits) <= 20 else float(digits))
    except ValueError:
        raise _fault(node, f"{quoted(digits)} is not a number") from None
    if not math.isfinite(value):
        raise _fault(node, f"{quoted(digits)} is too large for a number; the limit is about 1e308")
    return int(value) if value == int(value) and -(2**63) <= value < 2**64 else float(value)


def _timestamp(node: _Node) -> datetime:
    text = _text(node)
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise _fault(
            node, f"{quoted(text)} is not a time; write it as in '2024-05-17 08:30:00+02:00'"
        ) from None


def _text(node: _Node) -> str:
    if not node.is_string:
        raise _fault(node, "text in single quotes is needed here")
    return str(node.this)


def _path(field: _Node) -> Tree:
    node, steps = field.unnest(), list[str | int]()
    while isinstance(node, exp.Dot | exp.Bracket):
        steps.append(_step(node))
        node = node.this
    if not isinstance(node, exp.Column) or not all(
        isinstance(part, exp.Identifier) for part in node.parts
    ):
        raise _fault(field, "a field's name is needed here")
    path: Tree = [*(part.name for part in node.parts), *reversed(steps)]
    if path[0] not in ROOTS or _is_quoted(node):
        path.insert(0, "data")
    if path[0] == "key" and len(path) > 1:
        raise _fault(field, "the key is text, and has no parts; a field called key is data.key")
    if path[0] == "headers" and [type(step) for step in path[1:]] != [str]:
        raise _fault(field, "write headers.NAME; a field called headers is data.headers")
    if len(path) > MAX_DATA_DEPTH + 1:
        raise _fault(field, f"the field lies {len(path) - 1} deep; the limit is {MAX_DATA_DEPTH}")
    return path


def _step(node: _Node) -> str | int:
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        return str(node.expression.name)
    if isinstance(node, exp.Bracket) and len(node.expressions) == 1:
        (inner,) = node.expressions
        if not isinstance(inner, _FIELDS) and type(step := _operand(inner)) in (str, int):
            return step  # type: ignore[no-any-return]
    raise _fault(node, "a part of a field is written a.b, a[0] or a['b']")


def _fault(node: _Node, problem: str) -> Fault:
    """Only names and values know their place, so the nearest of them stands in."""
    while node is not None:
        if starts := [one.meta["start"] for one in node.walk() if "start" in one.meta]:
            return Fault(problem, min(starts))
        node = node.parent
    return Fault(problem)
