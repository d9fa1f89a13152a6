"""Reads the text of a condition. Only clients do, so that nodes never load sqlglot."""

import re
from functools import lru_cache
from typing import ClassVar

from sqlglot import Parser, Token, Tokenizer, TokenType, exp
from sqlglot.errors import ParseError, TokenError

from nexusnotify.errors import InvalidCondition, NexusNotifyError
from nexusnotify.limits import MIB, check_text, quoted
from nexusnotify.where.sql import Fault, translate
from nexusnotify.where.tree import MAX_DEPTH, RESERVED, encode

MAX_TEXT_BYTES = MIB // 2
MAX_TOKENS = 60_000

_CONTEXT = 30
_SIGNS = ("<=", ">=", "<>", "!=", "==")
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET)
_NAMES = (TokenType.VAR, TokenType.IDENTIFIER)
_CONSTANTS = (TokenType.NULL, TokenType.TRUE, TokenType.FALSE)
_VALUES = (*_NAMES, *_CONSTANTS, TokenType.STRING, TokenType.NUMBER)
BEFORE_TEXT = {
    "ESCAPE": TokenType.ESCAPE,
    "TIMESTAMP": TokenType.TIMESTAMP,
    "TIMESTAMPTZ": TokenType.TIMESTAMP,
    "DATE": TokenType.DATE,
}
_PUNCTUATION = (*_SIGNS, *"<>=()[],.")
_ARITHMETIC = "conditions have no arithmetic; put a name with such a sign in double quotes"
_ADVICE = {
    "&": "write AND",
    "|": "write OR",
    "!": "write NOT",
    "`": "put names in double quotes",
    **dict.fromkeys("+-*/%^", _ARITHMETIC),
}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(['"]|/\*)""", re.DOTALL)


class _Tokenizer(Tokenizer):
    """SQL's other keywords, such as `from`, `order` and `end`, are ordinary names of fields."""

    KEYWORDS: ClassVar = {word: Tokenizer.KEYWORDS[word] for word in (*RESERVED, *_SIGNS)}


class _Parser(Parser):
    NO_PAREN_FUNCTION_PARSERS: ClassVar = {}  # `case`, `if` and `any` are names too


def parse(text: object) -> bytes:
    """Equal conditions give equal bytes. Raises InvalidCondition, which points at the place."""
    check_text("where", text, MAX_TEXT_BYTES, InvalidCondition)
    return _parse(str(text))


@lru_cache(maxsize=32)
def _parse(text: str) -> bytes:
    try:
        return encode(translate(_expression(text)))
    except Fault as fault:
        raise InvalidCondition(f"where, {place_in(text, fault.offset)}: {fault}") from None
    except RecursionError:
        raise InvalidCondition(
            f"where {quoted(text)} is nested too deeply; the limit is {MAX_DEPTH} (flatten it)"
        ) from None


def tokenize(text: str) -> list[Token]:
    _check_sqlglot()
    try:
        return _Tokenizer().tokenize(text)
    except TokenError:
        at = next((found.start() for found in _QUOTED.finditer(text) if found[1]), 0)
        raise Fault("this is never closed (a quote within text is written twice)", at) from None


def _check_sqlglot() -> None:
    """Its compiled form, which takes the plain one's place, refuses subclasses of its parser."""
    try:
        _Parser()
    except TypeError:
        raise NexusNotifyError(
            "conditions and queries cannot be read while sqlglotc, the compiled form of sqlglot, "
            "is installed (pip uninstall sqlglotc)"
        ) from None


def _expression(text: str) -> object:
    tokens = tokenize(text)
    if not tokens:
        raise Fault("the condition is empty; write one as in speed > 30, or leave where out")
    if len(tokens) > MAX_TOKENS:
        raise Fault(
            f"the condition has {len(tokens):,} words and signs; the limit is {MAX_TOKENS:,} "
            "(share it out among several subscriptions)",
            tokens[MAX_TOKENS].start,
        )
    _screen(tokens)
    return parse_tokens(_Parser(), tokens, text)


def parse_tokens(parser: Parser, tokens: list[Token], text: str) -> object:
    """One expression. Raises Fault or RecursionError."""
    try:
        return parser.parse_into(exp.Condition, tokens, text)[0]
    except ParseError as error:
        cause: BaseException | None = error
        while cause := cause and cause.__cause__:
            if isinstance(cause, RecursionError):
                raise RecursionError from None
        found = error.errors[0]
        place = (found.get("line"), found.get("col"))
        token = next((one for one in tokens if (one.line, one.col) == place), tokens[-1])
        raise Fault(f"something is missing or amiss at {quoted(token.text)}", token.start) from None


def _screen(tokens: list[Token]) -> None:
    """Refuse what conditions lack while its place is known, and what sqlglot would pass over."""
    opened: list[Token] = []
    depths = [0]
    for before, token, after in zip([None, *tokens], tokens, [*tokens[1:], None], strict=False):
        _classify(before, token, after)
        if problem := _problem(before, token, after):
            raise Fault(problem, token.start)
        if token.token_type in _OPENING:
            # sqlglot recurses for a NOT as it does for a parenthesis.
            depths.append(depths[-1] + (2 if before and before.token_type is TokenType.NOT else 1))
            opened.append(token)
            if depths[-1] > MAX_DEPTH:
                raise Fault(
                    f"this is nested {depths[-1]} deep; the limit is {MAX_DEPTH} (flatten it)",
                    token.start,
                )
        elif token.token_type in _CLOSING:
            if not opened:
                raise Fault(f"this {token.text} closes nothing", token.start)
            opened.pop()
            depths.pop()
    if opened:
        raise Fault(f"this {opened[-1].text} is never closed", opened[-1].start)


def _classify(before: Token | None, token: Token, after: Token | None) -> None:
    """Some words are keywords only in some places."""
    word = token.text.upper()
    token.comments.clear()  # sqlglot takes settings from some
    if token.token_type is TokenType.VAR and after and after.token_type is TokenType.STRING:
        token.token_type = BEFORE_TEXT.get(word, TokenType.VAR)
    is_reserved = word in RESERVED and token.token_type is _Tokenizer.KEYWORDS[word]
    if is_reserved and before and before.token_type is TokenType.DOT:
        token.token_type = TokenType.VAR


def _problem(before: Token | None, token: Token, after: Token | None) -> str | None:
    kind, word = token.token_type, token.text
    follows_value = before is not None and before.token_type in _VALUES + _CLOSING
    following = after.token_type if after else None
    if kind in _NAMES and following is TokenType.L_PAREN and word.upper() != "CONTAINS":
        return f"there is no function {quoted(word)}; the only one is CONTAINS(field, 'words')"
    if kind is TokenType.VAR and not word.isidentifier():
        return f"{quoted(word)} is not a name; put text in ' quotes, and an odd name in \" quotes"
    if kind is TokenType.DOT and follows_value and following is TokenType.NUMBER:
        return 'write a position as in a[0], and a name with a dot in it as in "pm2.5"'
    if kind in _VALUES:
        return f"an operator, AND or OR is missing before {quoted(word)}" if follows_value else None
    if kind in _CLOSING:
        return None if follows_value else f"a value is missing before {word}"
    if kind is TokenType.COMMA and not follows_value:
        return "a value is missing before the comma"
    if kind in (TokenType.DASH, TokenType.PLUS):
        is_sign = not follows_value and following in (TokenType.NUMBER, TokenType.DOT)
        return None if is_sign else _ARITHMETIC
    if word not in _PUNCTUATION and not word.isalpha():
        return _ADVICE.get(word, f"{quoted(word)} has no meaning in a condition")
    if kind is TokenType.L_BRACKET and not follows_value:
        return "lists stand in parentheses, as in route IN ('1', '803')"
    return None if after else f"something must follow {quoted(word)}"


def place_in(text: str, offset: int) -> str:
    start = text.rfind("\n", 0, offset) + 1
    line = text.count("\n", 0, offset) + 1
    before = text[max(start, offset - _CONTEXT) : offset]
    after = text[offset : offset + _CONTEXT].partition("\n")[0]
    return f"line {line}, column {offset - start + 1}, at {quoted(f'{before}>>>{after}')}"
