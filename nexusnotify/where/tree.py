"""A condition as it travels: nested lists in msgpack, with every NOT pushed into a test.

    ["and" | "or", TREE...]             with no parts, true and false
    ["<" | "<=" | ">" | ">=", PATH, VALUE]
    ["<" | "<=" | ">" | ">=" | "=" | "<>", PATH, PATH]
    ["in" | "not in", PATH, [VALUE...]]                all of one kind
    ["null" | "not null", PATH, None]
    ["like" | "not like" | "ilike" | "not ilike", PATH, PATTERN]     a backslash escapes
    ["contains" | "not contains", PATH, WORDS]

A path is "data", "key" or "headers", then names and positions. After a leading AS_NUMBER, it reads
text as the number that it spells. With no NOT above it, a test that SQL would call unknown can
simply be false.
"""

import operator
import re
from collections.abc import Callable, Container, Iterable, Iterator
from datetime import datetime
from typing import Any

import msgpack

from nexusnotify.errors import InvalidCondition
from nexusnotify.limits import MAX_CONDITION_BYTES, MAX_DATA_DEPTH, quoted, size_text
from nexusnotify.where.text import like_cost

MAX_DEPTH = 32
MAX_TESTS = 5000
MAX_LIST = 20_000
MAX_TEXT_TESTS = 1000
MAX_PATTERN_LENGTH = 1000
MAX_LIKE_COST = 256

Tree = list[Any]
ROOTS = ("data", "key", "headers")
AS_NUMBER = "#"
JOINS = ("and", "or")
ORDERS = ("<", "<=", ">", ">=")
LIKES = ("like", "not like", "ilike", "not ilike")
KEYWORDS = ("contains", "not contains")
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
# Only values of one kind compare.
KINDS: dict[type, str] = {
    int: "a number",
    float: "a number",
    str: "text",
    bool: "a boolean",
    datetime: "a timestamp",
    bytes: "bytes",
}
RESERVED = frozenset(
    {"AND", "OR", "NOT", "IN", "IS", "BETWEEN", "LIKE", "ILIKE", "NULL", "TRUE", "FALSE"}
)


def joined(join: str, parts: Iterable[Tree]) -> Tree:
    """One form for any order, grouping and repetition. Equalities of a field become one look-up."""
    merging = "in" if join == "or" else "not in"
    lists: dict[tuple[tuple[Any, ...], str], set[Any]] = {}
    distinct = {}
    for part in parts:
        for one in part[1:] if part[0] == join else [part]:
            if one[0] == merging:
                for value in one[2]:
                    lists.setdefault((tuple(one[1]), KINDS[type(value)]), set()).add(value)
            else:
                distinct[pack(one)] = one
    for (path, _), members in lists.items():
        one = [merging, list(path), sorted(members)]
        distinct[pack(one)] = one
    ordered = [distinct[packed] for packed in sorted(distinct)]
    return ordered[0] if len(ordered) == 1 else [join, *ordered]


def encode(tree: Tree) -> bytes:
    check(tree)
    encoded = pack(tree)
    if len(encoded) > MAX_CONDITION_BYTES:
        raise InvalidCondition(
            f"the condition takes {size_text(len(encoded))}; the limit is "
            f"{size_text(MAX_CONDITION_BYTES)} (share it out among several subscriptions)"
        )
    return encoded


def pack(tree: Tree) -> bytes:
    packed: bytes = msgpack.packb(tree, datetime=True)
    return packed


def check(tree: Any) -> None:
    """Raise InvalidCondition for what is no tree, or is past a limit."""
    tests = list(tests_of(tree))
    _at_most(len(tests), MAX_TESTS, "tests", "use IN, or several subscriptions")
    for test in tests:
        if len(test) != 3 or not _is_path(test[1]) or not _suits(test[0], test[2]):
            raise InvalidCondition("the condition has a malformed test")
        if test[0] in ("in", "not in"):
            _at_most(len(test[2]), MAX_LIST, "values in a list", "use several subscriptions")
    on_text = [test for test in tests if test[0] in LIKES + KEYWORDS]
    _at_most(len(on_text), MAX_TEXT_TESTS, "LIKE and CONTAINS tests", "use IN for whole values")
    longest = max((len(test[2]) for test in on_text), default=0)
    _at_most(longest, MAX_PATTERN_LENGTH, "characters in a pattern", "shorten it")
    cost = sum(like_cost(test[2]) for test in on_text if test[0] in LIKES)
    _at_most(cost, MAX_LIKE_COST, "characters in parts with _ between two %", "escape the _")


def tests_of(tree: Any, depth: int = 0) -> Iterator[Tree]:
    if type(tree) is not list or not tree or type(tree[0]) is not str:
        raise InvalidCondition("the condition has a malformed part")
    if tree[0] not in JOINS or len(tree) == 1:
        yield tree if tree[0] not in JOINS else ["null", ["data"], None]  # a constant counts too
        return
    # Each pair of parentheses can hold an OR of ANDs, and a test can stand for two levels more.
    _at_most(depth, 2 * MAX_DEPTH + 4, "levels of AND and OR", "flatten it")
    for part in tree[1:]:
        yield from tests_of(part, depth + 1)


def _at_most(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InvalidCondition(
            f"the condition has {count:,} {what}; the limit is {limit:,} ({remedy})"
        )


def _is_path(path: Any) -> bool:
    if type(path) is list and path[:1] == [AS_NUMBER]:
        path = path[1:]
    return (
        type(path) is list
        and 0 < len(path) <= MAX_DATA_DEPTH + 1
        and path[0] in ROOTS
        and all(type(step) in (str, int) for step in path)
    )


def _suits(operation: str, argument: Any) -> bool:
    if operation in COMPARISONS:
        return _is_path(argument) or (operation in ORDERS and type(argument) in KINDS)
    if operation in ("in", "not in") and type(argument) is list:
        kinds = {KINDS.get(type(value)) for value in argument}
        return len(kinds) == 1 and None not in kinds
    if operation in LIKES + KEYWORDS:
        return type(argument) is str
    return operation in ("null", "not null") and argument is None


def spell_path(path: Tree) -> str:
    """A field as it should stand in a message: escaped, and cut short."""
    return quoted(written_path(path))[1:-1]


def written_path(path: Tree, roots: Container[str] = ROOTS) -> str:
    """A field as one would write it, where the names in `roots` are not the data's."""
    text: str = path[0]
    for step in path[1:]:
        if type(step) is int:
            text += f"[{step}]"
        elif re.fullmatch(r"[^\W\d]\w*", step) and step.upper() not in RESERVED:
            text += f".{step}"
        else:
            text += '."' + step.replace('"', '""') + '"'
    return text if len(path) > 1 and path[1] in roots else text.removeprefix("data.")
