"""Commands and their flags, settings, and what other packages plug into or are given."""

import ast
import inspect
import tomllib
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

from nexusnotify.predict import predictors
from nexusnotify.transport import registry
from nexusnotify_tools import pytest_plugin
from nexusnotify_tools.cli import main, query, query_deployed
from nexusnotify_tools.settings.loading import _VARIABLES
from nexusnotify_tools.settings.table import SETTINGS


def command_lines(name: str = "nexusnotify", command: click.Command = main) -> Iterator[str]:
    """A new required parameter breaks scripts, so those share the command's line."""
    shown = [one for one in command.params if not getattr(one, "hidden", False)]
    required = ", ".join(sorted(_spelling(one) for one in shown if one.required))
    yield f"{name}: command" + (f", which needs {required}" if required else "")
    arguments = [one for one in shown if isinstance(one, click.Argument)]
    for one in shown:
        about = one.to_info_dict()
        places = [f"argument {place}" for place, it in enumerate(arguments, 1) if it is one]
        for spelling in places or [*one.opts, *one.secondary_opts]:
            yield f"{name}: {spelling} {_takes(about)}"
            for choice in about["type"].get("choices", ()):
                yield f"{name}: {spelling} may be {choice}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from command_lines(f"{name} {word}", command.get_command(context, word))
    for word, form in query_deployed.FORMS.items() if command is query.command else ():
        yield from command_lines(f"{name} {word}", form)


def _spelling(parameter: click.Parameter) -> str:
    return max(parameter.opts, key=len) if isinstance(parameter, click.Option) else "an argument"


def _takes(about: dict[str, Any]) -> str:
    if about.get("is_flag") or about.get("count"):
        return "is a switch"
    kind = about["type"]["param_type"]
    value = "a whole number" if "Int" in kind else "a number" if "Float" in kind else "text"
    notes = [f"takes {value}"]
    notes += [f"{about['nargs']} at a time"] * (about["nargs"] > 1)
    notes += ["repeatable"] * (about["multiple"] or about["nargs"] < 0)
    default = about["default"]
    if default not in (None, ()) and not callable(default):
        notes.append(f"default {default!r}")
    return ", ".join(notes)


def setting_lines() -> Iterator[str]:
    yield from (f"variable {name}" for name in _VARIABLES)
    yield from (f"key {key}, default {one.default!r}" for key, one in SETTINGS.items())


def plugin_lines() -> Iterator[str]:
    pyproject = Path(__file__).parents[3] / "pyproject.toml"
    project = tomllib.loads(pyproject.read_text())["project"]
    yield from (f"program {name}" for name in project["scripts"])
    yield from (f"extra {one}" for one in {"bench", "spark"} & {*project["optional-dependencies"]})
    for group in (predictors.ENTRY_POINT_GROUP, registry.ENTRY_POINT_GROUP):
        yield f"entry-point group {group}"
        yield from (
            f"entry-point group {group} has {one}" for one in project["entry-points"][group]
        )
    for node in ast.parse(inspect.getsource(pytest_plugin)).body:
        if any("fixture" in ast.unparse(one) for one in getattr(node, "decorator_list", ())):
            yield f"pytest fixture {node.name}"
    markers: list[str] = []
    pytest_plugin.pytest_configure(SimpleNamespace(addinivalue_line=lambda _, x: markers.append(x)))
    yield from (f"pytest marker {marker.partition('(')[0]}" for marker in markers)
    for scenario in (files("nexusnotify_tools.chaos") / "scenarios").iterdir():
        yield f"chaos scenario {scenario.name.removesuffix('.txt')}"
