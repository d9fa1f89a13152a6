"""A condition as it must read for data of a known type, which travels in its plain form."""

from decimal import Decimal
from typing import Any

from nexusnotify.where.numeric import is_numeric
from nexusnotify.where.predicate import decode
from nexusnotify.where.tree import AS_NUMBER, COMPARISONS, JOINS, Tree, encode
from nexusnotify.wire.typed_forms import field_in


def for_type(condition: bytes, kind: Any) -> bytes:
    """Fields get the names under which they travel, and a `Decimal`, which is text, is a number."""
    return encode(_for_type(decode(condition), kind))


def _for_type(tree: Tree, kind: Any) -> Tree:
    if tree[0] in JOINS:
        return [tree[0], *(_for_type(part, kind) for part in tree[1:])]
    operation, (path, is_decimal), argument = tree[0], _path(tree[1], kind), tree[2]
    if operation in COMPARISONS and type(argument) is list:
        other, is_other_decimal = _path(argument, kind)
        if is_decimal or is_other_decimal:
            return [operation, [AS_NUMBER, *path], [AS_NUMBER, *other]]
        return [operation, path, other]
    return [operation, [AS_NUMBER, *path] if is_decimal and is_numeric(tree) else path, argument]


def _path(path: Tree, kind: Any) -> tuple[Tree, bool]:
    if path[0] != "data":
        return path, False
    steps, its_kind = field_in(kind, path[1:])
    return ["data", *steps], its_kind is Decimal
