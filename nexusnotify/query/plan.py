"""A query as data, with nothing left of how it was spelled. Times are in microseconds."""

import hashlib
from typing import Any, Literal

import msgspec

# Nested lists, led by an operation. `expressions` gives them meaning.
Expression = list[Any]

AGGREGATES = ("count", "sum", "min", "max", "avg", "stddev", "first", "last", "unit")


class Window(msgspec.Struct, array_like=True, frozen=True):
    """`size` is a length, a session's gap, or a count. `slide` equals it, except in a hop."""

    kind: Literal["tumble", "hop", "session", "count"]
    size: int
    slide: int
    zone: str | None = None  # whose days it follows


class Aggregate(msgspec.Struct, array_like=True, frozen=True):
    function: str
    argument: Expression | None  # None in count(*)


class Plan(msgspec.Struct, array_like=True, frozen=True):
    """`having`, and with a window the `columns`, read a group. All else reads a notification.

    A group is the list `[*keys, *aggregates, window_start, window_end, incomplete]`, and last
    whether types or units put it in doubt.
    """

    patterns: tuple[str, ...]
    pushed: bytes | None  # the part of WHERE that the source's node applies, as in a `Filter`
    condition: Expression | None  # the rest of it
    keys: tuple[Expression, ...]
    window: Window | None
    aggregates: tuple[Aggregate, ...]
    having: Expression | None
    columns: tuple[tuple[str, Expression], ...]  # the name "*" stands for all fields of the data

    @property
    def groups_by_key(self) -> bool:
        return KEY in self.keys


KEY: Expression = ["field", ["key"]]


def fingerprint(*parts: object) -> str:
    """Equal for equal plans and options. Checkpoints hold it, so it must never change."""
    parts = tuple(_as_hashed(one) if isinstance(one, Plan) else one for one in parts)
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()[:32]


def _as_hashed(plan: Plan) -> object:
    """A window with no zone has three members."""
    if plan.window is None or plan.window.zone:
        return plan
    return msgspec.structs.replace(plan, window=msgspec.structs.astuple(plan.window)[:3])
