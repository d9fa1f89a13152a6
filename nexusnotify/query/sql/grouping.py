"""Rewrites what SELECT and HAVING say of a group, so that it reads the group's slots."""

from collections.abc import Sequence

from nexusnotify.limits import quoted
from nexusnotify.query.expressions import CONSTANTS, WINDOW_NAMES, walk
from nexusnotify.query.plan import AGGREGATES, Aggregate, Expression
from nexusnotify.query.spelling import spell
from nexusnotify.query.sql.translation import Translator
from nexusnotify.where.sql import Fault
from nexusnotify.wire.values import encode_plain

MAX_AGGREGATES = 256


def has_aggregate(expression: Expression) -> bool:
    return any(one[0] in AGGREGATES for one in walk(expression))


def bare_name(expression: Expression) -> str | None:
    """The name of a field that may stand for an alias."""
    if expression[0] != "field":
        return None
    *before, last = expression[1]
    return last if before in ([], ["data"]) and type(last) is str else None


class Grouping:
    def __init__(
        self,
        translator: Translator,
        keys: Sequence[Expression],
        readers: Sequence[tuple[Expression, int]],
    ) -> None:
        """`readers` are all expressions that read the group, each with its place in the text."""
        self._translator = translator
        calls: dict[bytes, Expression] = {}
        for expression, start in readers:
            calls |= {encode_plain(one): one for one in walk(expression) if one[0] in AGGREGATES}
            if len(calls) > MAX_AGGREGATES:
                raise Fault(
                    f"the query has at least {len(calls):,} aggregates; the limit is "
                    f"{MAX_AGGREGATES} (share them out among several queries)",
                    start,
                )
        self.aggregates = tuple(
            Aggregate(function, rest[0] if rest else None) for function, *rest in calls.values()
        )
        parts = [*keys, *calls.values(), *(["field", [name]] for name in WINDOW_NAMES)]
        self._slots = {encode_plain(part): slot for slot, part in enumerate(parts)}

    def bound(self, expression: Expression, aliases: dict[str, Expression]) -> Expression:
        """A key goes before an alias of the same name, as in standard SQL."""
        if expression[0] in CONSTANTS:
            return expression
        if (slot := self._slots.get(encode_plain(expression))) is not None:
            return ["slot", slot]
        if expression[0] != "field":
            return [expression[0], *(self.bound(one, aliases) for one in expression[1:])]
        if (name := bare_name(expression)) in aliases:
            return aliases[name]
        name = quoted(spell(expression))[1:-1]
        remedy = "select window_start" if name == "time" else "add it to GROUP BY"
        raise self._translator.fault(
            expression,
            f"{name} is neither grouped nor aggregated; {remedy}, or write last({name})",
        )
