"""Translates sqlglot's trees into expressions. An aggregate stays a call, for `grouping`."""

from collections.abc import Iterable
from datetime import datetime

from sqlglot import exp

from nexusnotify.model import microseconds
from nexusnotify.query.expressions import PROPERTIES, WINDOW_NAMES
from nexusnotify.query.plan import AGGREGATES, Expression
from nexusnotify.query.scalars import SCALARS
from nexusnotify.query.sql.functions import TYPES, WINDOW_FORMS, normal_name
from nexusnotify.where import sql as where_sql
from nexusnotify.where.sql import FIELDS, OPERATORS, Fault, Node, fault_at
from nexusnotify.wire.values import encode_plain

MAX_LEVELS = 100

_ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
_TESTS = (*OPERATORS, exp.Not, exp.Is, exp.In, exp.Between, exp.Like, exp.ILike, exp.Escape)
_ORDERING = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_TIMES = [["field", [name]] for name in ("time", "window_start", "window_end")]
_NEVER_BOOLEAN = (*SCALARS, "timestamp", "count", "sum", "avg", "stddev", "unit")


def in_order(parts: Iterable[Expression]) -> list[Expression]:
    """One form for any order and repetition. Packed, TRUE is not 1."""
    distinct = {encode_plain(part): part for part in parts}
    return [distinct[packed] for packed in sorted(distinct)]


def joined(join: str, parts: Iterable[Expression]) -> Expression:
    flat = [one for part in parts for one in (part[1:] if part[0] == join else [part])]
    distinct = in_order(flat)
    # `x AND x` is unknown where x is no boolean, so it is not x.
    return [join, *(distinct * 2 if len(distinct) == 1 < len(flat) else distinct)]


class Translator:
    """`place` names a part of the query that reads single notifications, such as WHERE."""

    def __init__(self, has_window: bool) -> None:
        self._has_window = has_window
        self._place: str | None = None
        self._level = 0
        self._fields: dict[int, tuple[Expression, Node]] = {}

    def value(self, node: Node, place: str | None = None) -> Expression:
        outer, self._place = self._place, place or self._place
        self._level += 1
        try:
            if self._level > MAX_LEVELS:
                raise fault_at(
                    node,
                    f"this has more than {MAX_LEVELS} operations within each other; the limit is "
                    f"{MAX_LEVELS} (group a long sum with parentheses)",
                )
            node = node.unnest()
            made = self._translate(node)
            return ["not", made] if node.args.get("negate") else made
        finally:
            self._place = outer
            self._level -= 1

    def test(self, node: Node, place: str | None = None) -> Expression:
        made = self.value(node, place)
        if made[0] in _NEVER_BOOLEAN or (made[0] == "value" and type(made[1]) is not bool):
            raise fault_at(node, "a test is needed here, as in speed > 30")
        return made

    def fault(self, field: Expression, problem: str) -> Fault:
        """Points at where a field was written."""
        return fault_at(self._fields[id(field)][1], problem)

    def _translate(self, node: Node) -> Expression:
        if isinstance(node, FIELDS):
            return self._field(node)
        if isinstance(node, exp.And | exp.Or):
            return joined(node.key, map(self.test, node.flatten(unnest=False)))
        if isinstance(node, _TESTS):
            return self._test(node)
        if isinstance(node, exp.Contains):
            return ["contains", self.value(node.this), ["value", where_sql.keywords_of(node)]]
        if type(node) in _ARITHMETIC:
            parts = [self.value(node.this), self.value(node.expression)]
            if any(part in _TIMES or part[0] == "timestamp" for part in parts):
                raise fault_at(node, "times have no arithmetic (a field called time is data.time)")
            return [_ARITHMETIC[type(node)], *parts]
        if isinstance(node, exp.Neg):
            inner = self.value(node.this)
            is_number = inner[0] == "value" and type(inner[1]) in (int, float)
            return _constant(node) if is_number else ["negative", inner]
        if isinstance(node, exp.Case):
            return self._case(node)
        if isinstance(node, exp.Anonymous):
            return self._call(node)
        return _constant(node)

    def _field(self, node: Node) -> Expression:
        path = where_sql.path_of(node)
        first = node.find(exp.Column)
        name = "" if where_sql.is_quoted(first) else first.parts[0].name
        if name in PROPERTIES or (name in WINDOW_NAMES and self._has_window):
            del path[0]
            remedy = f"a field called {name} is data.{name}"
            if len(path) > 1 and name != "location":
                raise fault_at(node, f"{name} has no parts; {remedy}")
            if name in WINDOW_NAMES and self._place:
                raise fault_at(
                    node, f"{name} is known in SELECT and HAVING, not in {self._place}; {remedy}"
                )
        made: Expression = ["field", path]
        self._fields[id(made)] = made, node
        return made

    def _test(self, node: Node) -> Expression:
        if isinstance(node, exp.Not):
            return ["not", self.test(node.this)]
        if isinstance(node, exp.Escape):
            made = self._like(node.this, node.expression)
            return ["not", made] if node.this.args.get("negate") else made
        if isinstance(node, exp.Like | exp.ILike):
            return self._like(node, None)
        subject = self.value(node.this)
        if isinstance(node, exp.Is):
            if isinstance(node.expression, exp.Null):
                return ["null", subject]
            return ["is true" if node.expression.this else "is false", subject]
        if isinstance(node, exp.Between):
            ends = (node.args["low"], node.args["high"])
            return ["between", subject, *(self._compared(subject, one, node) for one in ends)]
        if isinstance(node, exp.In):
            members = (
                ["value", None] if isinstance(one, exp.Null) else self._equated(subject, one, node)
                for one in node.expressions
            )
            return ["in", subject, *in_order(members)]
        sign = OPERATORS[type(node)]
        compared = self._equated if sign in ("=", "<>") else self._compared
        return [sign, subject, compared(subject, node.expression, node)]

    def _equated(self, subject: Expression, node: Node, test: Node) -> Expression:
        where_sql.refuse_double_quotes(test.this, node)
        return self._compared(subject, node, test)

    def _compared(self, subject: Expression, node: Node, test: Node) -> Expression:
        other = self.value(node)
        if ["value", None] in (subject, other):
            raise fault_at(test, where_sql.NULL_COMPARED)
        for one, another in ((subject, other), (other, subject)):
            if one[0] == "value" and isinstance(test, _ORDERING):
                where_sql.warn_of_text_order(one[1])
            if one in _TIMES and another[0] == "value":
                raise fault_at(
                    test,
                    f"{one[1][0]} compares only with a time, such as TIMESTAMP '2024-05-17 08:30' "
                    f"(a field called {one[1][0]} is data.{one[1][0]})",
                )
        return other

    def _like(self, node: Node, escape: Node | None) -> Expression:
        operation, pattern = where_sql.like_of(node, escape)
        return [operation, self.value(node.this), ["value", pattern]]

    def _case(self, node: Node) -> Expression:
        subject = node.this and self.value(node.this)
        made: Expression = ["case of", subject] if subject else ["case"]
        for branch in node.args["ifs"]:
            made.append(
                self._equated(subject, branch.this, node) if subject else self.test(branch.this)
            )
            made.append(self.value(branch.args["true"]))
        return [*made, self.value(node.args.get("default") or exp.Null())]

    def _call(self, node: Node) -> Expression:
        name, arguments = normal_name(node.name), node.expressions
        if name == "cast":
            return [TYPES[arguments[1].name.upper()], self.value(arguments[0])]
        if name not in AGGREGATES:
            return [name, *map(self.value, arguments)]
        if self._place:
            remedy = "test it in HAVING" if self._place == "WHERE" else "use a second query"
            raise fault_at(node, f"an aggregate cannot stand in {self._place}; {remedy}")
        if not self._has_window:
            raise fault_at(node, f"{name} needs a window; add GROUP BY with {WINDOW_FORMS}")
        if isinstance(arguments[0], exp.Star):
            return [name]
        return [name, self.value(arguments[0], "another aggregate")]


def _constant(node: Node) -> Expression:
    value = where_sql.operand(node)
    if type(value) is datetime:
        return ["timestamp", microseconds(value)]
    is_written_as_float = type(value) is int and not node.find(exp.Literal).this.isdigit()
    return ["value", float(value) if is_written_as_float else value]
