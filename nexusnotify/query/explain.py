"""A plan in words, for EXPLAIN."""

from datetime import datetime
from typing import Any

from nexusnotify.model import microseconds
from nexusnotify.query.expressions import LEAVES, WINDOW_NAMES
from nexusnotify.query.plan import Expression, Plan, Window
from nexusnotify.query.spelling import spell, spell_length
from nexusnotify.where.predicate import decode
from nexusnotify.where.tree import COMPARISONS, JOINS, Tree


def explain(plan: Plan) -> list[str]:
    """One line for each operator, in the order in which notifications pass them."""
    lines = ["scan " + ", ".join(map(_in_quotes, plan.patterns))]
    if plan.pushed:
        lines[0] += f", filtered at the source's node by {spell(_of_tree(decode(plan.pushed)))}"
    if plan.condition:
        lines.append(f"filter {spell(plan.condition)}")
    calls = [[one.function, *filter(None, [one.argument])] for one in plan.aggregates]
    if plan.window:
        lines.append(
            f"window {_window(plan.window)}"
            + (f", by {', '.join(map(spell, plan.keys))}" if plan.keys else "")
            + (f": {', '.join(map(spell, calls))}" if calls else "")
        )
    slots = [*plan.keys, *calls, *(["field", [name]] for name in WINDOW_NAMES)]
    if plan.having:
        lines.append(f"having {spell(_filled(plan.having, slots))}")
    columns = (_column(name, spell(_filled(one, slots))) for name, one in plan.columns)
    lines.append(f"project {', '.join(columns)}")
    return ["".join(map(_printable, line)) for line in lines]


def _filled(expression: Expression, slots: list[Expression]) -> Expression:
    if expression[0] in LEAVES:
        return slots[int(expression[1])] if expression[0] == "slot" else expression
    return [expression[0], *(_filled(one, slots) for one in expression[1:])]


def _window(window: Window) -> str:
    size = spell_length(window.size)
    return {
        "tumble": f"tumbling, of {size}",
        "hop": f"hopping, of {size} every {spell_length(window.slide)}",
        "session": f"session, ended by a pause of {size}",
        "count": f"counting to {window.size:,}",
    }[window.kind] + (f", in {window.zone}" if window.zone else "")


def _column(name: str, spelled: str) -> str:
    if name in ("*", spelled):
        return name
    return f"{spelled} AS {name if name.isidentifier() else _in_quotes(name)}"


def _in_quotes(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _printable(character: str) -> str:
    return character if character.isprintable() else repr(character)[1:-1]


def _of_tree(tree: Tree) -> Expression:
    """A condition as an expression that is true of the same notifications."""
    if tree[0] in JOINS:
        return [tree[0], *map(_of_tree, tree[1:])] if tree[1:] else ["value", tree[0] == "and"]
    operation, path, argument = tree
    field = ["field", path]
    if operation in COMPARISONS:
        return [operation, field, _of_operand(argument)]
    if operation in ("in", "not in") and len(argument) == 1:
        return ["=" if operation == "in" else "<>", field, _of_operand(argument[0])]
    rest = argument if type(argument) is list else [] if argument is None else [argument]
    test = [operation.removeprefix("not "), field, *map(_of_operand, rest)]
    return ["not", test] if operation.startswith("not ") else test


def _of_operand(operand: Any) -> Expression:
    if type(operand) is datetime:
        return ["timestamp", microseconds(operand)]
    return ["field" if type(operand) is list else "value", operand]
