"""The normal spelling of an expression. It names columns, so it must not change."""

from datetime import datetime
from typing import Any

from nexusnotify.query.expressions import CONSTANTS, PROPERTIES, WINDOW_NAMES, constant
from nexusnotify.query.plan import Expression
from nexusnotify.query.scalars import ARITHMETIC, CASTS
from nexusnotify.where.tree import COMPARISONS, ROOTS, written_path

UNITS_US = {
    "week": 7 * 86_400_000_000,
    "day": 86_400_000_000,
    "hour": 3_600_000_000,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1000,
}

_NOT_OF_DATA = (*ROOTS, *PROPERTIES, *WINDOW_NAMES)
_AFTER_IS = {"null": "NULL", "is true": "TRUE", "is false": "FALSE"}
_NEGATED_WITHIN = (*_AFTER_IS, "between", "in", "like", "ilike")
_TEST, _TIGHTEST = 4, 8
_BINDING = {
    "or": 1,
    "and": 2,
    "not": 3,
    **dict.fromkeys((*COMPARISONS, *_NEGATED_WITHIN), _TEST),
    **dict.fromkeys("+-", 5),
    **dict.fromkeys("*/%", 6),
    "negative": 7,
}


def spell(expression: Expression) -> str:
    """It must hold no slots. An aggregate is a call, like any other."""
    operation, *arguments = expression
    if operation in CONSTANTS:
        return _literal(constant(expression))
    if operation == "field":
        return written_path(arguments[0], _NOT_OF_DATA)
    if operation == "not" and arguments[0][0] in _NEGATED_WITHIN:
        return _test(arguments[0][0], _operands(arguments[0]), "NOT ")
    parts = _operands(expression)
    if operation in _NEGATED_WITHIN:
        return _test(operation, parts, "")
    if operation in ("not", "negative"):
        return ("NOT " if operation == "not" else "-") + parts[0]
    if operation in _BINDING:
        return f" {operation.upper()} ".join(parts)
    if operation in CASTS:
        return f"CAST({parts[0]} AS {operation.upper()})"
    if operation in ("case", "case of"):
        return _case(parts)
    return f"{operation}({', '.join(parts) or '*'})"


def spell_length(length_us: int) -> str:
    whole = (unit for unit, unit_us in UNITS_US.items() if length_us % unit_us == 0)
    unit = next(whole, "millisecond")
    count, rest = divmod(length_us, UNITS_US[unit])
    number = f"{count}.{rest:03}".rstrip("0") if rest else f"{count:,}"
    return f"{number} {unit}" + ("" if number == "1" else "s")


def _operands(expression: Expression) -> list[str]:
    operation, *arguments = expression
    binding = _BINDING.get(operation, 0)
    parts = []
    for position, one in enumerate(arguments):
        text = spell(one)
        leads = position == 0 and operation in ARITHMETIC
        is_loose = _BINDING.get(one[0], _TIGHTEST) + leads <= binding
        starts_comment = operation == "negative" and text.startswith("-")
        parts.append(f"({text})" if is_loose or starts_comment else text)
    return parts


def _test(operation: str, parts: list[str], negation: str) -> str:
    subject, *rest = parts
    if operation in _AFTER_IS:
        return f"{subject} IS {negation}{_AFTER_IS[operation]}"
    if operation == "between":
        argument = " AND ".join(rest)
    elif operation == "in":
        argument = f"({', '.join(rest)})"
    else:
        argument = rest[0] + (" ESCAPE '\\'" if "\\" in rest[0] else "")
    return f"{subject} {negation}{operation.upper()} {argument}"


def _case(parts: list[str]) -> str:
    *rest, otherwise = parts
    words = ["CASE", rest.pop(0)] if len(rest) % 2 else ["CASE"]
    for match, result in zip(rest[::2], rest[1::2], strict=True):
        words += ["WHEN", match, "THEN", result]
    return " ".join([*words, *(() if otherwise == "NULL" else ("ELSE", otherwise)), "END"])


def _literal(value: Any) -> str:
    if type(value) is str:
        return "'" + value.replace("'", "''") + "'"
    if type(value) is datetime:
        return f"TIMESTAMP '{value.isoformat(' ')}'"
    return "NULL" if value is None else str(value).upper() if type(value) is bool else repr(value)
