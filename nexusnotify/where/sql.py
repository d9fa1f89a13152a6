"""Translates a sqlglot expression into a condition's tree, wherever in a statement it stood."""

import math
import re
from datetime import UTC, datetime
from typing import Any

from sqlglot import exp

from nexusnotify.errors import InvalidCondition
from nexusnotify.hints import hint
from nexusnotify.limits import MAX_DATA_DEPTH, quoted
from nexusnotify.where.text import words_of
from nexusnotify.where.tree import COMPARISONS, KINDS, ORDERS, ROOTS, Tree, joined
from nexusnotify.wire.spelled import number_in

Node = Any  # sqlglot's base class has changed its name between releases
OPERATORS = {exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=", exp.EQ: "=", exp.NEQ: "<>"}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "=": "<>", "<>": "="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "<>": "<>"}
FIELDS = (exp.Column, exp.Dot, exp.Bracket)
NULL_COMPARED = "a comparison with NULL is never true; write IS [NOT] NULL"
_TIMES = ("timestamp", "timestamptz", "date")


class Fault(InvalidCondition):
    """`offset` is the place in the text, for whoever has the text to point at."""

    def __init__(self, problem: str, offset: int = 0) -> None:
        super().__init__(problem)
        self.offset = offset


def translate(node: Node, negated: bool = False) -> Tree:
    """Raises Fault. `tree.encode` checks the result against the limits."""
    while isinstance(node, exp.Paren | exp.Not):
        node, negated = node.this, negated != isinstance(node, exp.Not)
    negated = negated != bool(node.args.get("negate"))
    if isinstance(node, exp.And | exp.Or):
        join = "and" if isinstance(node, exp.And) != negated else "or"
        return joined(join, [translate(part, negated) for part in node.flatten(unnest=False)])
    if type(node) in OPERATORS:
        return _comparison(OPERATORS[type(node)], node.this, node.expression, negated)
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
    if isinstance(node, FIELDS):
        return ["in", path_of(node), [not negated]]
    raise fault_at(node, "a test is needed here, as in speed > 30")


def _constant(truth: bool) -> Tree:
    return ["and" if truth else "or"]


def _comparison(operator: str, left: Node, right: Node, negated: bool) -> Tree:
    if operator not in ORDERS:
        refuse_double_quotes(left, right)
    operator = _OPPOSITE[operator] if negated else operator
    one, other = operand(left), operand(right)
    if one is None or other is None:
        raise fault_at(left.parent, NULL_COMPARED)
    if type(other) is list and (type(one) is not list or repr(other) < repr(one)):
        operator, one, other = _MIRRORED[operator], other, one
    if type(one) is not list:
        return _constant(
            KINDS[type(one)] == KINDS[type(other)] and COMPARISONS[operator](one, other)
        )
    if type(other) is list or operator in ORDERS:
        warn_of_text_order(other)
        return [operator, one, other]
    if type(other) is bool:
        return ["in", one, [other == (operator == "=")]]
    return ["in" if operator == "=" else "not in", one, [other]]


def warn_of_text_order(bound: object) -> None:
    """It is no error, since codes of one length are in order as text."""
    if type(bound) is str and number_in(bound) is not None:
        hint(
            f"{quoted(bound)} is in quotes, so it is ordered as text, where '9' comes after '10' "
            "(for a number, leave out the quotes)"
        )


def refuse_double_quotes(left: Node, right: Node) -> None:
    """Beside a bare name they were nearly always meant for text, and nothing would match."""
    is_lone = isinstance(right, exp.Column) and len(right.parts) == 1
    is_bare = isinstance(left, (*FIELDS, exp.Anonymous)) and not is_quoted(left)
    if is_lone and right.this.quoted and is_bare:
        name = quoted(right.name)[1:-1]
        raise fault_at(
            right, f"double quotes name a field; write '{name}' for text, or data.\"{name}\""
        )


def is_quoted(field: Node) -> bool:
    return isinstance(field, exp.Column) and bool(field.parts[0].args.get("quoted"))


def _membership(node: Node, negated: bool) -> Tree:
    if not node.expressions:
        raise fault_at(node, "IN needs a list of values, as in route IN ('1', '803')")
    parts = [
        _constant(False)
        if isinstance(member, exp.Null)
        else _comparison("=", node.this, member, negated)
        for member in node.expressions
    ]
    return joined("and" if negated else "or", parts)


def _identity(node: Node, negated: bool) -> Tree:
    path, what = path_of(node.this), node.expression
    if isinstance(what, exp.Null):
        return ["not null" if negated else "null", path, None]
    if not isinstance(what, exp.Boolean):
        raise fault_at(what, "IS takes NULL, TRUE or FALSE; compare values with =")
    if negated:
        return joined("or", [["in", path, [not what.this]], ["null", path, None]])
    return ["in", path, [what.this]]


def _like(node: Node, escape: Node | None, negated: bool) -> Tree:
    operation, pattern = like_of(node, escape)
    return [f"not {operation}" if negated else operation, path_of(node.this), pattern]


def like_of(node: Node, escape: Node | None) -> tuple[str, str]:
    """The operation, and the pattern with a backslash as its escape character."""
    if not isinstance(node, exp.Like | exp.ILike):
        raise fault_at(node, "ESCAPE belongs after LIKE")
    pattern = _text(node.expression)
    if escape is None:
        pattern = pattern.replace("\\", "\\\\")
    elif len(mark := _text(escape)) != 1:
        raise fault_at(escape, "ESCAPE takes one character")
    else:
        pieces = re.findall(f"{re.escape(mark)}?.", pattern, re.DOTALL)
        if pieces and pieces[-1] == mark:
            raise fault_at(node.expression, "the pattern ends in its escape character; double it")
        pattern = "".join(
            "\\" + piece[-1] if piece == "\\" or piece[1:] in ("%", "_", "\\") else piece[-1]
            for piece in pieces
        )
    return "ilike" if isinstance(node, exp.ILike) else "like", pattern


def _keywords(node: Node, negated: bool) -> Tree:
    words = keywords_of(node)
    return ["not contains" if negated else "contains", path_of(node.this), words]


def keywords_of(node: Node) -> str:
    words = words_of(_text(node.expression))
    if not words or len(list(node.iter_expressions())) != 2:
        raise fault_at(
            node, "CONTAINS takes a field and words, as in CONTAINS(title, 'fire alarm')"
        )
    return " ".join(sorted(words))


def operand(node: Node) -> Any:
    """A path, which is a list, or a value."""
    node = node.unnest()
    if isinstance(node, FIELDS):
        return path_of(node)
    if isinstance(node, exp.Null):
        return None
    if isinstance(node, exp.Boolean) or node.is_string:
        return node.this
    if isinstance(node, exp.Cast) and node.to.is_type(*_TIMES):
        return _timestamp(node.this)
    return _number(node)


def _number(node: Node) -> int | float:
    sign = 1
    while isinstance(node, exp.Neg | exp.Paren):
        node, sign = node.this, -sign if isinstance(node, exp.Neg) else sign
    if not isinstance(node, exp.Literal) or node.is_string:
        raise fault_at(node, "a field or a plain value is needed here")
    digits = node.this
    try:
        value = sign * (int(digits) if digits.isdigit() and len(digits) <= 20 else float(digits))
    except ValueError:
        raise fault_at(node, f"{quoted(digits)} is not a number") from None
    if not math.isfinite(value):
        raise fault_at(
            node, f"{quoted(digits)} is too large for a number; the limit is about 1e308"
        )
    return int(value) if value == int(value) and -(2**63) <= value < 2**64 else float(value)


def _timestamp(node: Node) -> datetime:
    text = _text(node)
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise fault_at(
            node, f"{quoted(text)} is not a time; write it as in '2024-05-17 08:30:00+02:00'"
        ) from None


def _text(node: Node) -> str:
    if not node.is_string:
        raise fault_at(node, "text in single quotes is needed here")
    return str(node.this)


def path_of(field: Node) -> Tree:
    node, steps = field.unnest(), list[str | int]()
    while isinstance(node, exp.Dot | exp.Bracket):
        steps.append(_step(node))
        node = node.this
    if not isinstance(node, exp.Column) or not all(
        isinstance(part, exp.Identifier) for part in node.parts
    ):
        raise fault_at(field, "a field's name is needed here")
    path: Tree = [*(part.name for part in node.parts), *reversed(steps)]
    if path[0] not in ROOTS or is_quoted(node):
        path.insert(0, "data")
    if path[0] == "key" and len(path) > 1:
        raise fault_at(field, "the key is text, and has no parts; a field called key is data.key")
    if path[0] == "headers" and [type(step) for step in path[1:]] != [str]:
        raise fault_at(field, "write headers.NAME; a field called headers is data.headers")
    if len(path) > MAX_DATA_DEPTH + 1:
        raise fault_at(field, f"the field lies {len(path) - 1} deep; the limit is {MAX_DATA_DEPTH}")
    return path


def _step(node: Node) -> str | int:
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        return str(node.expression.name)
    if isinstance(node, exp.Bracket) and len(node.expressions) == 1:
        (inner,) = node.expressions
        if not isinstance(inner, FIELDS) and type(step := operand(inner)) in (str, int):
            return step  # type: ignore[no-any-return]
    raise fault_at(node, "a part of a field is written a.b, a[0] or a['b']")


def fault_at(node: Node, problem: str) -> Fault:
    """Only names and values know their place, so the nearest of them stands in."""
    while node is not None:
        if starts := [one.meta["start"] for one in node.walk() if "start" in one.meta]:
            return Fault(problem, min(starts))
        node = node.parent
    return Fault(problem)
