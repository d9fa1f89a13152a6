"""A statement's words and signs, read from left to right, and what to say of one out of place."""

import re

from sqlglot import Token, TokenType

from nexusnotify.limits import quoted
from nexusnotify.where.parser import MAX_TOKENS, tokenize
from nexusnotify.where.sql import Fault

NAMES = (TokenType.VAR, TokenType.IDENTIFIER)
_QUOTED = (TokenType.STRING, TokenType.IDENTIFIER, TokenType.NATIONAL_STRING)
# sqlglot drops a template's {# comments #} too.
_TEMPLATE = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\{#)""", re.DOTALL)
_JOINS = ("JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL", "LATERAL")
UNSUPPORTED = {
    **dict.fromkeys(_JOINS, "queries have no JOIN; join in Spark, or read several patterns"),
    **{
        word: f"queries have no {word}; list several patterns after FROM, or run two queries"
        for word in ("UNION", "INTERSECT", "EXCEPT")
    },
    **{
        word: f"queries have no {word}, since they never end; stop reading when you have enough"
        for word in ("LIMIT", "OFFSET", "FETCH", "TOP")
    },
    **{
        word: f"queries have no {word}; group by a window, as in GROUP BY COUNT_WINDOW(100)"
        for word in ("OVER", "WINDOW", "QUALIFY")
    },
    "ORDER": "queries have no ORDER BY, since they never end; sort the rows that you receive",
    "DISTINCT": "queries have no DISTINCT; put the value in GROUP BY, with a window",
    "FILTER": "queries have no FILTER; write it as in count(CASE WHEN late THEN 1 END)",
    "WITH": "queries have no WITH; publish one query's rows as an event, and query that",
    **dict.fromkeys(
        ("SELECT", "EXISTS"),
        "queries have no subqueries; publish one query's rows as an event, and query that",
    ),
    **dict.fromkeys(("ISNULL", "NOTNULL"), "write IS NULL or IS NOT NULL"),
    "INTO": "queries have no INTO; deploy the query to publish its rows",
    "INTERVAL": "an INTERVAL stands only in a window, as in TUMBLE(time, INTERVAL '10' MINUTE)",
}
_SIGNS = {
    "&": "write AND",
    "|": "write OR; queries cannot join text with ||",
    "!": "write NOT",
    "`": "put names in double quotes",
    "^": "write power(x, y)",
    ":": "write CAST(x AS DOUBLE) to convert; queries have no parameters and no slices",
}


class Tokens:
    def __init__(self, text: str) -> None:
        self.text = text
        self.all = tokenize(text)
        self.position = 0
        self._end = Token(TokenType.BREAK, "", start=len(text.rstrip()))
        if len(self.all) > MAX_TOKENS:
            raise Fault(
                f"the query has {len(self.all):,} words and signs; the limit is {MAX_TOKENS:,} "
                "(share it out among several queries)",
                self.all[MAX_TOKENS].start,
            )
        if template := next((found for found in _TEMPLATE.finditer(text) if found[1]), None):
            raise Fault("{# has no meaning in a query; comments start with --", template.start())
        for token in self.all:
            token.comments.clear()  # sqlglot takes settings from some

    @property
    def ended(self) -> bool:
        return self.position >= len(self.all)

    def peek(self, ahead: int = 0) -> Token:
        at = self.position + ahead
        return self.all[at] if at < len(self.all) else self._end

    def kind(self, ahead: int = 0) -> TokenType:
        return self.peek(ahead).token_type

    def word(self, ahead: int = 0) -> str:
        """A word in capitals, or a sign. What stands in quotes is neither."""
        token = self.peek(ahead)
        if token.token_type in _QUOTED:
            return ""
        return token.text.upper() if token.text.isascii() else token.text

    def take(self, kind: TokenType | None = None) -> Token:
        """With `kind`, that is what sqlglot will take the token for."""
        token = self.peek()
        token.token_type = kind or token.token_type
        self.position += 1
        return token

    def accept(self, word: str) -> bool:
        if found := self.word() == word:
            self.position += 1
        return found

    def expect(self, word: str, wanted: str = "") -> None:
        if not self.accept(word):
            raise self.unexpected(wanted or word)

    def name(self, wanted: str) -> Token:
        if self.kind() is TokenType.IDENTIFIER:
            return self.take()
        if self.word().isidentifier():
            return self.take(TokenType.VAR)
        if self.kind() is TokenType.VAR:
            raise self.fault(
                f"{quoted(self.peek().text)} is not a name; "
                "put text in ' quotes, and an odd name in \" quotes"
            )
        raise self.unexpected(wanted)

    def fault(self, problem: str) -> Fault:
        return Fault(problem, self.peek().start)

    def keyword(self, problem: str) -> Fault:
        """For a word that may have been meant as a name."""
        name = self.peek().text
        return self.fault(f'{problem} (a field called {name} needs double quotes here: "{name}")')

    def unexpected(self, wanted: str) -> Fault:
        if self.ended:
            return self.fault(f"the query ends where {wanted} is needed")
        advice = UNSUPPORTED.get(self.word()) or _SIGNS.get(self.word())
        return self.fault(advice or f"{wanted} is needed here, not {quoted(self.peek().text)}")
