"""Why data does not meet a condition. It tells of names and kinds, and never of values."""

from collections import deque
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Any, NamedTuple

from nexusnotify.where.comparison import comparison
from nexusnotify.where.predicate import build, reader
from nexusnotify.where.tree import COMPARISONS, JOINS, KINDS, Tree, spell_path
from nexusnotify.wire.spelled import as_time

_MISSING = object()
_MAX_COMPARED = 200
_COMPARED_CHARACTERS = 60
_KINDS = {**KINDS, dict: "a dict", list: "a list", type(None): "null"}


class Cause(NamedTuple):
    kind: str  # "missing", "type" or "condition"
    text: str
    path: tuple[Any, ...] = ()
    is_compared: bool = False  # with another field, so it may have been meant as text


Explainer = Callable[[Any, Any, Any], set[Cause]]


def explainer(tree: Tree) -> Explainer:
    """The function takes data, key and headers. It finds no cause if they meet the condition."""
    if tree[0] not in JOINS:
        return _of_test(tree)
    if tree == ["or"]:
        return lambda *_: {Cause("condition", "the condition can never be true")}
    parts = [explainer(part) for part in tree[1:]]

    def explain(*roots: Any) -> set[Cause]:
        found = [part(*roots) for part in parts]
        return set() if tree[0] == "or" and not all(found) else set().union(*found)

    return explain


def _of_test(test: Tree) -> Explainer:
    operation, path, argument = test
    holds = build(test)
    is_pair = operation in COMPARISONS and type(argument) is list
    fields = [
        (tuple(one), spell_path(one), reader(one, _MISSING))
        for one in ([path, argument] if is_pair else [path])
    ]
    name = fields[0][1]

    def explain(*roots: Any) -> set[Cause]:
        if holds(*roots):
            return set()
        found = [read(*roots) for _, _, read in fields]
        if missing := {
            Cause("missing", f"{spelt} is missing", steps, is_pair)
            for (steps, spelt, _), value in zip(fields, found, strict=True)
            if value is _MISSING or (value is None and steps == ("key",))
        }:
            return missing
        kind = _kind(found[0])
        if kind in ("null", "NaN"):
            return {Cause("condition", f"{name} is {kind}")}
        if is_pair and comparison(operation)(*found) is None:
            return {Cause("type", f"{name} is {kind}, and {fields[1][1]} is {_kind(found[1])}")}
        needed = _kind(argument[0] if type(argument) is list else argument)
        if not is_pair and argument is not None and needed not in (kind, _kind(as_time(found[0]))):
            return {Cause("type", f"{name} is {kind}, but is tested as {needed}")}
        return {Cause("condition", f"the value of {name} fails its test")}

    return explain


def _kind(value: object) -> str:
    return "NaN" if value != value else _KINDS.get(type(value), "of another kind")


def advice(cause: Cause, data: Any, headers: Any) -> str | None:
    """What may have been meant by a field that this notification lacks."""
    if cause.kind != "missing":
        return None
    last = str(cause.path[-1])
    known = list(islice(_paths(data, headers), _MAX_COMPARED))
    # First the same name in another place, and then a like name.
    elsewhere = [path for path in known if str(path[-1]).casefold() == last.casefold()]
    by_name = {_compared(path): path for path in known}
    alike = get_close_matches(_compared(cause.path), by_name, n=1, cutoff=0.7)
    if meant := elsewhere or [by_name[name] for name in alike]:
        return f"did you mean {spell_path(list(meant[0]))}?"
    if cause.is_compared and len(cause.path) == 2:
        return "if text was meant, put it in single quotes"
    if cause.path[0] == "data" and type(data) is not dict:
        return f"the data is {_kind(data)}, not a dict; the whole of it is called data"
    return None


def _compared(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path[1:] or path))[-_COMPARED_CHARACTERS:].casefold()


def _paths(data: Any, headers: Any) -> Iterator[tuple[Any, ...]]:
    """The shallow ones first. The first item of a list stands for all."""
    waiting: deque[tuple[tuple[Any, ...], Any]] = deque(
        [(("data",), data), (("headers",), headers)]
    )
    while waiting:
        path, value = waiting.popleft()
        items = enumerate(value[:1]) if type(value) is list else ()
        for step, inner in value.items() if type(value) is dict else items:
            yield (*path, step if type(step) is int else str(step))
            waiting.append(((*path, step), inner))
