"""Arithmetic and scalar functions. Each takes any values, gives valid data, and never raises."""

import math
import operator
from collections.abc import Callable
from datetime import datetime
from typing import Any

from nexusnotify.wire.spelled import number_in

_NUMBERS = frozenset({int, float})
_LOWEST, _HIGHEST = -(2**63), 2**64 - 1
_MAX_DIGITS = 308


def _fitted(number: Any) -> Any:
    return float(number) if type(number) is int and not _LOWEST <= number <= _HIGHEST else number


def _of_two_numbers(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        if type(left) not in _NUMBERS or type(right) not in _NUMBERS:
            return None
        try:
            result = compute(left, right)
        except (ArithmeticError, ValueError):
            return None
        return result if type(result) is float else _fitted(result)

    return apply


def _of_number(compute: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: _fitted(compute(value)) if type(value) in _NUMBERS else None


def _of_text(compute: Callable[[str], str]) -> Callable[[Any], Any]:
    return lambda value: compute(value) if type(value) is str else None


def _remainder(left: Any, right: Any) -> Any:
    """SQL's has the sign of the dividend, and Python's that of the divisor."""
    if type(left) is int and type(right) is int:
        return abs(left) % abs(right) * (-1 if left < 0 else 1)
    return math.fmod(left, right)


def _to_whole(step: Callable[[float], int]) -> Callable[[Any], Any]:
    return _of_number(
        lambda value: float(step(value)) if type(value) is float and math.isfinite(value) else value
    )


def _nearest(number: float) -> int:
    """Halves go away from zero, as in SQL."""
    fraction, whole = math.modf(number)
    return int(whole) + (fraction >= 0.5) - (fraction <= -0.5)


def _round(value: Any, digits: Any = 0) -> Any:
    if type(value) not in _NUMBERS or type(digits) not in _NUMBERS or digits % 1 != 0:
        return None
    scale = 10 ** min(abs(int(digits)), _MAX_DIGITS)
    if type(value) is int:
        if digits >= 0:
            return value
        return _fitted((abs(value) + scale // 2) // scale * scale * (-1 if value < 0 else 1))
    scaled = value * scale if digits >= 0 else value / scale
    if not abs(scaled) < 2**52:  # nothing is left to round, or it is not finite
        return value
    whole = float(_nearest(scaled))
    return whole / scale if digits >= 0 else whole * scale


def _as_number(value: Any) -> Any:
    if type(value) is not str:
        return int(value) if type(value) is bool else value if type(value) in _NUMBERS else None
    return number_in(value)


def _as_integer(value: Any) -> Any:
    number = _as_number(value)
    if type(number) is float:
        return _fitted(_nearest(number)) if math.isfinite(number) else None
    return _fitted(number)


def _as_double(value: Any) -> float | None:
    return None if (number := _as_number(value)) is None else float(number)


def _as_text(value: Any) -> str | None:
    if type(value) is datetime:
        return value.isoformat()
    if type(value) is bool:
        return "true" if value else "false"
    return str(value) if type(value) in (int, float, str) else None


ARITHMETIC = {
    "+": _of_two_numbers(operator.add),
    "-": _of_two_numbers(operator.sub),
    "*": _of_two_numbers(operator.mul),
    "/": _of_two_numbers(operator.truediv),
    "%": _of_two_numbers(_remainder),
}
CASTS: dict[str, Callable[[Any], Any]] = {
    "integer": _as_integer,
    "double": _as_double,
    "text": _as_text,
}
SCALARS: dict[str, Callable[..., Any]] = {
    **ARITHMETIC,
    **CASTS,
    "negative": _of_number(operator.neg),
    "abs": _of_number(abs),
    "round": _round,
    "floor": _to_whole(math.floor),
    "ceil": _to_whole(math.ceil),
    "sqrt": _of_number(lambda value: None if value < 0 else math.sqrt(value)),
    "power": _of_two_numbers(math.pow),
    "lower": _of_text(str.lower),
    "upper": _of_text(str.upper),
}
