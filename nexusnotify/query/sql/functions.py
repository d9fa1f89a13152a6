"""The names of functions and types, and what each function takes."""

from sqlglot import Token, TokenType

from nexusnotify.limits import quoted
from nexusnotify.query.plan import AGGREGATES
from nexusnotify.where.sql import Fault

WINDOWS = ("TUMBLE", "HOP", "SESSION", "COUNT_WINDOW")
WINDOW_FORMS = (
    "TUMBLE(time, INTERVAL '10' MINUTE), HOP(time, INTERVAL '1' MINUTE, INTERVAL '1' HOUR), "
    "SESSION(time, INTERVAL '30' SECOND) or COUNT_WINDOW(100)"
)
TYPES = {
    **dict.fromkeys(("INTEGER", "INT", "BIGINT"), "integer"),
    **dict.fromkeys(("DOUBLE", "FLOAT", "REAL"), "double"),
    **dict.fromkeys(("TEXT", "VARCHAR", "STRING"), "text"),
}
_SYNONYMS = {"stddev_samp": "stddev", "ceiling": "ceil", "pow": "power"}
_FORMS = {
    **{name: f"{name}(x)" for name in AGGREGATES},
    **{name: f"{name}(x)" for name in ("abs", "floor", "ceil", "sqrt", "lower", "upper")},
    "count": "count(*) or count(x)",
    "round": "round(x) or round(x, digits)",
    "power": "power(x, y)",
    "coalesce": "coalesce(x, y, ...)",
    "contains": "contains(x, 'words')",
    "cast": "CAST(x AS DOUBLE)",
}
_COUNTS = {"round": (1, 2), "power": (2,), "contains": (2,)}


class UnknownFunction(Fault):
    """In GROUP BY, a window may have been meant."""


def normal_name(written: str) -> str:
    return _SYNONYMS.get(written.lower(), written.lower())


def known(token: Token) -> str:
    name = normal_name(token.text)
    if name.upper() in WINDOWS:
        raise Fault(
            "a window stands only in GROUP BY, by itself; select window_start and window_end",
            token.start,
        )
    if name not in _FORMS or token.token_type is not TokenType.VAR or not token.text.isascii():
        raise UnknownFunction(
            f"there is no function {quoted(token.text)}; there are {', '.join(_FORMS)}", token.start
        )
    return name


def check_count(token: Token, count: int) -> None:
    name = normal_name(token.text)
    if not (count if name == "coalesce" else count in _COUNTS.get(name, (1,))):
        raise Fault(f"these arguments do not suit {name}; write {_FORMS[name]}", token.start)
