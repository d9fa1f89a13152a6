"""The public modules' names, members and arguments."""

import ast
import dataclasses
import enum
import importlib
import inspect
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

MODULES = (
    *("nexusnotify", "nexusnotify.sync", "nexusnotify.spatial", "nexusnotify.query"),
    *("nexusnotify.spark", "nexusnotify.transport", "nexusnotify_tools.chaos"),
)
# Users are handed these, and never make one.
_HANDED_OUT = ("Subscription", "Observation", "Query", "Deployment", "NodeInfo")
_ONLY_LEND_CODE = ("Proximity", "Zones")  # no promise that their subclasses stay so
_PROTOCOLS = (
    *("__aenter__", "__aexit__", "__aiter__", "__anext__", "__enter__", "__exit__"),
    *("__iter__", "__next__", "__geo_interface__"),
)


def lines() -> Iterator[str]:
    exported = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
    }
    public = {one: name for name, one in exported.items()}
    yield "nexusnotify.__version__ attribute"
    for name, one in exported.items():
        yield from _class(name, one, public) if inspect.isclass(one) else _function(name, one)


def _class(name: str, kind: type, public: dict[Any, str]) -> Iterator[str]:
    """A new abstract method breaks users' subclasses, so those share the class's line."""
    abstract = ", ".join(sorted(getattr(kind, "__abstractmethods__", ())))
    yield f"{name} class" + (f", whose subclasses define {abstract}" if abstract else "")
    bases = [base for base in kind.__mro__[1:] if base in public or _is_builtin(base)]
    bases = [base for base in bases if base.__name__ not in _ONLY_LEND_CODE]
    yield from (f"{name} is a {public.get(base, base.__name__)}" for base in bases)
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member} member" for member in kind.__members__)
    elif not issubclass(kind, BaseException):
        if kind.__name__ not in _HANDED_OUT and not getattr(kind, "_is_protocol", False):
            yield from _function(name, kind, "constructor")
        yield from _members(name, kind, [base for base in bases if base in public])


def _is_builtin(base: type) -> bool:
    return base.__module__ == "builtins" and base not in (object, BaseException)


def _members(name: str, kind: type, public_bases: list[type]) -> Iterator[str]:
    """What a public base has is listed there."""
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:
        yield f"{name} is frozen"
    if kind.__name__ not in _HANDED_OUT and not dataclasses.is_dataclass(kind):
        for place, field in enumerate(getattr(kind, "__match_args__", ()), 1):
            yield f"{name} matches {field} in place {place}"
    inherited = {member for base in public_bases for member in _names_in(base)}
    for member in _names_in(kind) - inherited:
        whole, found = f"{name}.{member}", inspect.getattr_static(kind, member, None)
        if isinstance(found, staticmethod | classmethod):
            yield from _function(whole, getattr(kind, member), type(found).__name__)
        elif inspect.isfunction(found) and member in _PROTOCOLS:
            yield f"{whole} method"
        elif inspect.isfunction(found):
            yield from _function(whole, found.__get__(kind), "method")
        else:
            yield f"{whole} attribute"


def _names_in(kind: type) -> set[str]:
    names: set[str] = set()
    for owner in kind.__mro__:
        if owner.__module__.startswith("nexusnotify"):
            names |= {*vars(owner), *inspect.get_annotations(owner), *_set_by_init(owner)}
    return {name for name in names if not name.startswith("_") or name in _PROTOCOLS}


def _set_by_init(kind: type) -> Iterator[str]:
    init = vars(kind).get("__init__")
    if init and init.__code__.co_filename == sys.modules[kind.__module__].__file__:
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(init)))):
            match node:
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    yield name


def _function(name: str, function: Any, noun: str = "function") -> Iterator[str]:
    """A new required argument breaks callers, so those share the first line."""
    arguments = list(inspect.signature(function).parameters.values())
    required = [one for one in arguments if one.default is one.empty and not _stars(one)]
    noun = f"async {noun}" if inspect.iscoroutinefunction(function) else noun
    yield f"{name}({', '.join(one.name for one in required)}) {noun}"
    for place, one in enumerate(arguments, 1):
        default = "" if one.default is one.empty else f"={_default(one.default)}"
        how = {
            one.POSITIONAL_ONLY: f" {place}, by place only:",
            one.POSITIONAL_OR_KEYWORD: f" {place}:",
            one.KEYWORD_ONLY: ", by name:",
        }.get(one.kind, ", any number:")
        yield f"{name} argument{how} {_stars(one)}{one.name}{default}"


def _stars(argument: inspect.Parameter) -> str:
    return {argument.VAR_POSITIONAL: "*", argument.VAR_KEYWORD: "**"}.get(argument.kind, "")


def _default(value: object) -> str:
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)
