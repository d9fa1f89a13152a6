"""Reads one expression. sqlglot builds its tree, once each token is known to have a meaning.

sqlglot passes over much that is amiss, and knows the place of little. So the tokens are screened
first. That also tells keywords from names: a word is a name wherever a value is due.
"""

from typing import ClassVar

from sqlglot import Parser, TokenType, exp

from nexusnotify.limits import quoted
from nexusnotify.query.scalars import ARITHMETIC
from nexusnotify.query.sql import functions
from nexusnotify.query.sql.tokens import NAMES, UNSUPPORTED, Tokens
from nexusnotify.where.parser import BEFORE_TEXT, parse_tokens
from nexusnotify.where.sql import Node
from nexusnotify.where.tree import COMPARISONS, RESERVED

MAX_NESTING = 24

_NEGATABLE = ("IN", "BETWEEN", "LIKE", "ILIKE")
_COMPARISONS = (*COMPARISONS, "!=", "==")
_TESTS = frozenset({*_COMPARISONS, *_NEGATABLE, "IS", "NOT"})
_CONSTANTS = ("NULL", "TRUE", "FALSE")
_LITERALS = (TokenType.STRING, TokenType.NUMBER)
_CLOCKS = ("CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME")
_CLAUSES = ("FROM", "WHERE", "GROUP", "HAVING")
_AFTER_VALUE = (*_CLAUSES, "AS", "WHEN", "THEN", "ELSE", "END", "ESCAPE")


class _QueryParser(Parser):
    FUNCTIONS: ClassVar = {"CONTAINS": lambda args: exp.Contains(this=args[0], expression=args[1])}
    FUNCTION_PARSERS: ClassVar = {}
    NO_PAREN_FUNCTION_PARSERS: ClassVar = {"CASE": Parser.NO_PAREN_FUNCTION_PARSERS["CASE"]}
    # Some releases bind % as loosely as +.
    TERM: ClassVar = {TokenType.PLUS: exp.Add, TokenType.DASH: exp.Sub}
    FACTOR: ClassVar = {TokenType.STAR: exp.Mul, TokenType.SLASH: exp.Div, TokenType.MOD: exp.Mod}


def read_expression(tokens: Tokens) -> Node:
    """It ends before the first token that cannot go on with it."""
    first = tokens.position
    _expression(tokens, 0)
    own = tokens.all[first : tokens.position]
    node: Node = parse_tokens(_QueryParser(), own, tokens.text)
    for name in node.find_all(exp.Identifier):
        if not name.quoted:
            name.set("this", name.name.rstrip())
    node.meta.setdefault("start", own[0].start)
    return node


def refuse_quantifier(tokens: Tokens) -> None:
    """Where SQL has them, `ALL x` and `DISTINCT -x` must not be read as fields."""
    is_followed = tokens.kind(1) in NAMES or tokens.word(1) in ("-", "+", "(")
    if (
        tokens.word() in ("ALL", "DISTINCT")
        and is_followed
        and tokens.word(1) not in ("AS", "FROM")
    ):
        raise tokens.keyword(UNSUPPORTED.get(tokens.word(), "leave ALL out"))


def _expression(tokens: Tokens, depth: int) -> None:
    while True:
        inner = depth
        while tokens.word() == "NOT":
            inner = _deeper(tokens, inner)
            tokens.take()
        _arithmetic(tokens, inner)
        if tokens.word() in _TESTS:
            _test(tokens, inner)
        if tokens.word() in _TESTS:  # databases disagree on what `a = b IS NULL` means
            raise tokens.fault("join tests with AND or OR, or put the inner one in parentheses")
        if not (tokens.accept("AND") or tokens.accept("OR")):
            return


def _test(tokens: Tokens, depth: int) -> None:
    """What follows the value that is tested."""
    if tokens.accept("NOT") and tokens.word() not in _NEGATABLE:
        raise tokens.unexpected("IN, BETWEEN, LIKE or ILIKE")
    word = tokens.take().text.upper()
    if word == "IS":
        tokens.accept("NOT")
        if tokens.word() not in _CONSTANTS:
            raise tokens.fault("IS takes NULL, TRUE or FALSE; compare values with =")
        tokens.take()
    elif word == "IN":
        if tokens.word() != "(":
            raise tokens.unexpected("a list, as in route IN ('1', '803'),")
        _list(tokens, depth)
    elif word == "BETWEEN":
        if tokens.word() in ("SYMMETRIC", "ASYMMETRIC") and tokens.word(1) != "AND":
            raise tokens.keyword(f"BETWEEN has no {tokens.word()}; give the lower end first")
        _arithmetic(tokens, depth)
        tokens.expect("AND", "the AND of BETWEEN")
        _arithmetic(tokens, depth)
    else:
        _arithmetic(tokens, depth)
        if word in _NEGATABLE and tokens.word() == "ESCAPE" and tokens.kind(1) is TokenType.STRING:
            tokens.take(TokenType.ESCAPE)
            tokens.take()


def _arithmetic(tokens: Tokens, depth: int) -> None:
    _operand(tokens, depth)
    while tokens.word() in ARITHMETIC:
        tokens.take()
        _operand(tokens, depth)


def _operand(tokens: Tokens, depth: int) -> None:
    while tokens.word() == "-":
        depth = _deeper(tokens, depth)
        tokens.take()
    for lead in "+.":
        if tokens.word() == lead and (
            tokens.kind(1) is TokenType.NUMBER or lead + tokens.word(1) == "+."
        ):
            tokens.take()
    word, kind = tokens.word(), tokens.kind()
    if kind in _LITERALS or word in _CONSTANTS:
        last = tokens.take()
        if kind is TokenType.NUMBER and tokens.kind() is TokenType.VAR:
            written = tokens.text[last.start : tokens.peek().end + 1]
            if tokens.peek().start <= last.end + 1:
                raise tokens.fault(f'{quoted(written)} is no number; put an odd name in " quotes')
    elif word == "(":
        _list(tokens, depth)
    elif word == "[":
        raise tokens.fault("lists stand only after IN, as in route IN ('1', '803')")
    elif word == "NOT":
        raise tokens.keyword("put NOT and its test in parentheses")
    elif word in _CLOCKS:
        raise tokens.keyword("queries have no clock, so that a replay gives the same rows")
    elif word in RESERVED:
        raise tokens.keyword(f"a value is missing before {word}")
    elif kind not in NAMES:
        raise tokens.unexpected("a value")
    elif word in BEFORE_TEXT and word != "ESCAPE" and tokens.kind(1) is TokenType.STRING:
        tokens.take(BEFORE_TEXT[word])
        tokens.take()
    elif word == "CASE" and _opens_case(tokens):
        _case(tokens, _deeper(tokens, depth))
    elif word in UNSUPPORTED and _is_keyword(tokens):
        raise tokens.keyword(UNSUPPORTED[word])
    elif word in _AFTER_VALUE and _is_keyword(tokens):
        raise tokens.keyword(f"a value is missing before {word}")
    elif tokens.word(1) == "(":
        _call(tokens, depth)
    else:
        _field(tokens, depth)


def _is_keyword(tokens: Tokens) -> bool:
    """Whether what follows the next word could not follow a name."""
    if tokens.word(1) == "*":
        return tokens.word(2) in ("FROM", ",")
    if tokens.word(1) in RESERVED or tokens.word(1) in _AFTER_VALUE:
        return tokens.word(1) in _CONSTANTS
    return tokens.word(1) == "(" or tokens.kind(1) in (*NAMES, *_LITERALS)


def _opens_case(tokens: Tokens) -> bool:
    if tokens.word(1) in ("-", "+", "NOT", *_AFTER_VALUE):
        # `case - 1` and `CASE -x WHEN` differ only further on.
        for ahead in range(1, len(tokens.all) - tokens.position):
            if tokens.word(ahead) in ("WHEN", "THEN", "CASE"):
                return tokens.word(ahead) == "WHEN"
    return _is_keyword(tokens)


def _deeper(tokens: Tokens, depth: int) -> int:
    if depth >= MAX_NESTING:
        raise tokens.fault(
            f"this is nested {depth + 1} deep; the limit is {MAX_NESTING} (flatten it)"
        )
    return depth + 1


def _list(tokens: Tokens, depth: int) -> int:
    """Return how many items stand in the parentheses."""
    depth, count = _deeper(tokens, depth), 0
    tokens.take()
    refuse_quantifier(tokens)
    while not count or tokens.accept(","):
        _expression(tokens, depth)
        count += 1
    tokens.expect(")", "an operator or )")
    return count


def _call(tokens: Tokens, depth: int) -> None:
    token = tokens.take()
    name = functions.known(token)
    if name == "cast":
        _cast(tokens, _deeper(tokens, depth))
    elif name == "count" and (tokens.word(1), tokens.word(2)) == ("*", ")"):
        tokens.position += 3
    else:
        is_empty = tokens.word(1) in (")", "*")
        functions.check_count(token, 0 if is_empty else _list(tokens, depth))
    if tokens.word() in ("OVER", "FILTER") and tokens.word(1) == "(":
        raise tokens.unexpected("an operator")


def _cast(tokens: Tokens, depth: int) -> None:
    """sqlglot gets CAST(x, 'type'), since its own types are many and take arguments."""
    tokens.take()
    _expression(tokens, depth)
    if tokens.word() != "AS":
        raise tokens.unexpected("AS")
    tokens.take(TokenType.COMMA)
    if tokens.word() not in functions.TYPES or tokens.word(1) == "(":
        raise tokens.fault("CAST converts to INTEGER, DOUBLE or TEXT, with no length")
    if (tokens.word(), tokens.word(1)) == ("DOUBLE", "PRECISION"):
        del tokens.all[tokens.position + 1]
    tokens.take(TokenType.STRING)
    tokens.expect(")")


def _case(tokens: Tokens, depth: int) -> None:
    def part(word: str) -> None:
        if tokens.word() != word:
            raise tokens.unexpected(f"{word} (or double quotes, for a field called case)")
        tokens.take(TokenType[word])
        if word != "END":
            _expression(tokens, depth)

    tokens.take(TokenType.CASE)
    if tokens.word() != "WHEN":
        _expression(tokens, depth)
    while True:
        part("WHEN")
        part("THEN")
        if tokens.word() != "WHEN":
            break
    if tokens.word() == "ELSE":
        part("ELSE")
    part("END")


def _field(tokens: Tokens, depth: int) -> None:
    _step(tokens, "a name")
    while tokens.word() in (".", "["):
        if tokens.word() == "[":
            inner = _deeper(tokens, depth)
            tokens.take()
            _expression(tokens, inner)
            tokens.expect("]")
            continue
        tokens.take()
        if tokens.kind() is TokenType.NUMBER:
            raise tokens.fault('write a position as in a[0], and a name with a dot as in "pm2.5"')
        _step(tokens, "the name of a part")


def _step(tokens: Tokens, wanted: str) -> None:
    token = tokens.name(wanted)
    if token.token_type is TokenType.VAR:
        token.text += " "  # sqlglot knows `values` and many more by their text alone
