"""From the text of a query to its plan. Only this package loads sqlglot."""

from itertools import chain, islice
from typing import NamedTuple

from sqlglot import exp

from nexusnotify.errors import InvalidCondition, InvalidQuery
from nexusnotify.limits import check_text, quoted
from nexusnotify.query.expressions import TEXT_TESTS, walk
from nexusnotify.query.plan import Expression, Plan
from nexusnotify.query.spelling import spell
from nexusnotify.query.sql.clauses import Clauses, Column, read_clauses
from nexusnotify.query.sql.grouping import Grouping, bare_name, has_aggregate
from nexusnotify.query.sql.screen import MAX_NESTING
from nexusnotify.query.sql.translation import Translator
from nexusnotify.query.sql.where import split
from nexusnotify.selectors.patterns import given_patterns
from nexusnotify.where import tree as where_tree
from nexusnotify.where.parser import MAX_TEXT_BYTES, MAX_TOKENS, place_in
from nexusnotify.where.sql import Fault, Node, fault_at
from nexusnotify.wire.values import encode_plain

MAX_NAME_LENGTH = 1000

_Columns = dict[str, Expression]


class Statement(NamedTuple):
    plan: Plan
    explain: bool


def parse(sql: object) -> Statement:
    """Equal queries give equal plans. Raises InvalidQuery, which points at the place."""
    check_text("the query", sql, MAX_TEXT_BYTES, InvalidQuery)
    text = str.__str__(sql)
    try:
        clauses = read_clauses(text)
        return Statement(_plan(clauses), clauses.explain)
    except Fault as fault:
        problem, offset = str(fault), fault.offset
    except RecursionError:
        problem, offset = f"this is nested too deeply; the limit is {MAX_NESTING} (flatten it)", 0
    if text.startswith("/*", offset) and text[offset - 1 : offset].strip():
        problem = '/* starts a comment; put a pattern in quotes, as in "lab/*"'
    raise InvalidQuery(f"query, {place_in(text, offset)}: {problem}")


def _plan(clauses: Clauses) -> Plan:
    translator = Translator(clauses.window is not None)
    columns = _columns(clauses, translator)
    pushed, condition = split(clauses.where, translator) if clauses.where else (None, None)
    meant = (_meant_by(node, clauses, columns, translator) for node in clauses.keys)
    written = [
        translator.value(one, "GROUP BY") for one in {id(one): one for one in meant}.values()
    ]
    keys = tuple({encode_plain(key): key for key in written}.values())
    readers = [
        (one, column.start) for one, column in zip(columns.values(), clauses.columns, strict=True)
    ]
    having = clauses.having and translator.test(clauses.having)
    if having and clauses.having:
        readers.append((having, clauses.having.meta["start"]))
    grouping = Grouping(translator, keys, readers)
    if clauses.window:
        columns = {name: grouping.bound(one, {}) for name, one in columns.items()}
        having = having and grouping.bound(having, columns)
    plan = Plan(
        given_patterns(clauses.patterns),
        pushed,
        condition,
        keys,
        clauses.window,
        grouping.aggregates,
        having,
        tuple(columns.items()),
    )
    _check_cost(plan)
    return plan


def _columns(clauses: Clauses, translator: Translator) -> _Columns:
    columns: _Columns = {}
    for column in clauses.columns:
        if column.node is not None:
            expression = translator.value(column.node)
            name = _name(column, expression, clauses.window is not None)
        elif clauses.window:
            raise Fault("a group has no *; select its keys and aggregates", column.start)
        else:
            name, expression = "*", ["field", ["data"]]
        if name in columns:
            raise Fault(f"two columns are called {quoted(name)}; rename one with AS", column.start)
        columns[name] = expression
    return columns


def _name(column: Column, expression: Expression, has_window: bool) -> str:
    name = column.alias
    if name is None:
        last = expression[1][-1] if expression[0] == "field" else None
        name = last if isinstance(last, str) else spell(expression)
    if name == "*":
        raise Fault("the name * stands for all fields; give another with AS", column.start)
    if len(name) > MAX_NAME_LENGTH:
        raise Fault(
            f"this column's name has {len(name):,} characters; the limit is "
            f"{MAX_NAME_LENGTH:,} (give it a shorter one with AS)",
            column.start,
        )
    is_taken = name == "incomplete" and (has_window or column.alias)
    if is_taken and expression != ["field", ["incomplete"]]:
        raise Fault(
            "the name incomplete marks the rows that a gap touched; give another with AS",
            column.start,
        )
    return name


def _meant_by(node: Node, clauses: Clauses, columns: _Columns, translator: Translator) -> Node:
    """An alias counts only where it is the whole key: `floor(t) AS t` is grouped by floor(t)."""
    nodes = [column.node for column in clauses.columns]
    key = translator.value(node, "GROUP BY")
    if key[0] == "value":
        if type(key[1]) is not int or not 1 <= key[1] <= len(nodes):
            raise fault_at(
                node,
                f"GROUP BY takes a field, an expression or a column's position from 1 to "
                f"{len(nodes)}; put a name in double quotes",
            )
        return nodes[key[1] - 1]
    if isinstance(node, exp.Column) and len(node.parts) == 1:
        for column, selected in zip(clauses.columns, columns.values(), strict=True):
            is_alias = column.alias is not None and column.alias == bare_name(key)
            # Beside `avg(t) AS t`, a key called t is the field.
            if is_alias and not (has_aggregate(selected) and key in walk(selected)):
                return column.node
    return node


def _check_cost(plan: Plan) -> None:
    """An alias is written out wherever it is used, so a plan can outgrow its text."""
    roots = [plan.condition, plan.having, *plan.keys, *(one for _, one in plan.columns)]
    roots += [aggregate.argument for aggregate in plan.aggregates]
    parts = list(islice(chain.from_iterable(map(walk, filter(None, roots))), MAX_TOKENS + 1))
    text_length = sum(len(one[1]) for one in parts if one[0] == "value" and type(one[1]) is str)
    text_length += sum(len(str(one[1])) for one in parts if one[0] == "field")
    if len(parts) > MAX_TOKENS or text_length > 4 * MAX_TEXT_BYTES:
        raise Fault("with its aliases written out, the query is too long; use them less often")
    tests = [[one[0], ["data"], one[2][1]] for one in parts if one[0] in TEXT_TESTS]
    try:
        where_tree.check(["and", *tests])
    except InvalidCondition as error:
        raise Fault(str(error).replace("the condition", "the query", 1)) from None
