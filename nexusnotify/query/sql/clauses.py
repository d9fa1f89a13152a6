"""Reads a statement into its clauses. Expressions stay sqlglot's trees."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import TokenType

from nexusnotify.errors import InvalidEvent
from nexusnotify.events import normal_pattern
from nexusnotify.limits import MAX_PATTERNS
from nexusnotify.query.plan import Window
from nexusnotify.query.sql.functions import WINDOW_FORMS, WINDOWS, UnknownFunction
from nexusnotify.query.sql.screen import read_expression, refuse_quantifier
from nexusnotify.query.sql.tokens import NAMES, UNSUPPORTED, Tokens
from nexusnotify.query.sql.windows import read_window
from nexusnotify.where.sql import Fault, Node

MAX_COLUMNS = 1000
MAX_KEYS = 32

_NO_ALIAS = ("FROM", "OVER", "FILTER", "ISNULL", "NOTNULL")  # unless after AS
_AFTER_FROM = ("WHERE", "GROUP", "HAVING")


class Column(NamedTuple):
    node: Node | None  # None for *
    alias: str | None
    start: int


@dataclass
class Clauses:
    explain: bool = False
    columns: list[Column] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    where: Node | None = None
    keys: list[Node] = field(default_factory=list)
    window: Window | None = None
    having: Node | None = None


def read_clauses(text: str) -> Clauses:
    tokens, found = Tokens(text), Clauses()
    found.explain = tokens.accept("EXPLAIN")
    tokens.expect("SELECT", 'SELECT, as in SELECT * FROM "lab/*",')
    refuse_quantifier(tokens)
    _each(tokens, found, _column)
    tokens.expect("FROM", "an operator, a comma or FROM")
    _each(tokens, found, _pattern)
    if tokens.accept("WHERE"):
        found.where = read_expression(tokens)
    if tokens.word() == "GROUP":
        start = tokens.take().start
        tokens.expect("BY")
        _each(tokens, found, _group)
        if not found.window:
            raise Fault(f"GROUP BY needs a window, or no group ends; add {WINDOW_FORMS}", start)
    if tokens.word() == "HAVING":
        if not found.window:
            raise tokens.fault("HAVING tests groups; put GROUP BY before it, or write WHERE")
        tokens.take()
        found.having = read_expression(tokens)
    if tokens.accept(";") and not tokens.ended:
        raise tokens.fault("a query is one statement; run each by itself")
    if tokens.word() in _AFTER_FROM:
        raise tokens.fault("the clauses go in the order WHERE, GROUP BY, HAVING, each once")
    if not tokens.ended:
        raise tokens.unexpected("an operator or the end of the query")
    return found


def _each(tokens: Tokens, found: Clauses, read: Callable[[Tokens, Clauses], None]) -> None:
    read(tokens, found)
    while tokens.accept(","):
        read(tokens, found)


def _check_room(tokens: Tokens, count: int, limit: int, what: str) -> None:
    if count >= limit:
        raise tokens.fault(
            f"the query has more than {limit:,} {what}; the limit is {limit:,} "
            "(share them out among several queries)"
        )


def _column(tokens: Tokens, found: Clauses) -> None:
    _check_room(tokens, len(found.columns), MAX_COLUMNS, "columns")
    start = tokens.peek().start
    if tokens.accept("*"):
        found.columns.append(Column(None, None, start))
        return
    node = read_expression(tokens)
    is_named = tokens.accept("AS") or (
        tokens.kind() in NAMES
        and tokens.word() not in _NO_ALIAS
        and tokens.word(1) in (",", "FROM")
    )
    alias = tokens.name("a name, bare or in double quotes,").text if is_named else None
    found.columns.append(Column(node, alias, start))


def _pattern(tokens: Tokens, found: Clauses) -> None:
    _check_room(tokens, len(found.patterns), MAX_PATTERNS, "patterns")
    if tokens.word() == "(":
        raise tokens.fault(UNSUPPORTED["SELECT"])
    if tokens.kind() not in (*NAMES, TokenType.STRING) or tokens.word() in _AFTER_FROM:
        raise tokens.unexpected('a pattern in quotes, such as "lab/*",')
    token = tokens.take()
    try:
        found.patterns.append(normal_pattern(token.text))
    except InvalidEvent as error:
        raise Fault(str(error), token.start) from None
    if tokens.ended or tokens.word() in (",", ";", *_AFTER_FROM, *UNSUPPORTED):
        return
    if tokens.kind() in NAMES:
        raise tokens.fault("a pattern has no alias; a comma, WHERE or GROUP BY may follow it")
    raise Fault('put the whole pattern in quotes, as in "lab/*", and commas between', token.start)


def _group(tokens: Tokens, found: Clauses) -> None:
    if tokens.word() in WINDOWS and tokens.word(1) == "(":
        if found.window:
            raise tokens.fault("a query has one window; run a query for each")
        found.window = read_window(tokens)
        return
    _check_room(tokens, len(found.keys), MAX_KEYS, "keys in GROUP BY")
    if tokens.word() == "ALL" and tokens.word(1) in ("", ",", ";", "HAVING"):
        raise tokens.keyword("GROUP BY has no ALL; list the keys")
    try:
        found.keys.append(read_expression(tokens))
    except UnknownFunction as fault:
        raise Fault(f"{fault}; a window is {WINDOW_FORMS}", fault.offset) from None
