"""Splits WHERE into what the source's node can apply, and the rest."""

from collections.abc import Iterator

from sqlglot import exp

from nexusnotify.errors import InvalidCondition
from nexusnotify.query.expressions import walk
from nexusnotify.query.plan import Expression
from nexusnotify.query.sql.translation import Translator, in_order
from nexusnotify.where import tree as where_tree
from nexusnotify.where.sql import Fault, Node, fault_at, translate
from nexusnotify.where.tree import ROOTS, Tree


def split(where: Node, translator: Translator) -> tuple[bytes | None, Expression | None]:
    trees, rest = [], []
    for node in _conjuncts(where):
        expression = translator.test(node, "WHERE")
        if tree := _as_condition(node, expression):
            trees.append(tree)
        else:
            rest.append(expression)
    whole = where_tree.joined("and", trees)
    try:
        pushed = None if whole == ["and"] else where_tree.encode(whole)
    except InvalidCondition as error:
        raise fault_at(where, str(error)) from None
    rest = in_order(rest)
    return pushed, ["and", *rest] if len(rest) > 1 else rest[0] if rest else None


def _conjuncts(node: Node) -> Iterator[Node]:
    node = node.unnest()
    if isinstance(node, exp.And):
        for part in node.flatten(unnest=False):
            yield from _conjuncts(part)
    else:
        yield node


def _as_condition(node: Node, expression: Expression) -> Tree | None:
    # A condition would take `time` and its like for fields of the data.
    if any(one[0] == "field" and one[1][0] not in ROOTS for one in walk(expression)):
        return None
    try:
        return translate(node)
    except Fault:  # it is valid in a query, so it only has what conditions lack
        return None
