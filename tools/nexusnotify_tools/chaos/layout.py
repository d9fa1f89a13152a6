"""The nodes of a cluster: their names, and the flags that each is started with."""

from collections.abc import Sequence
from typing import Any

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted

MAX_NODES = 64

# The flags of `nexusnotify node`, by the node's name.
Layout = dict[str, list[str]]


def layout_of(nodes: int, options: Sequence[str] = ()) -> Layout:
    if not isinstance(nodes, int) or not 1 <= nodes <= MAX_NODES:
        raise InvalidArgument(f"the number of nodes is {quoted(nodes)}; give 1 to {MAX_NODES}")
    if options:
        settings_of(options)
    return {f"n{number}": list(options) for number in range(1, nodes + 1)}


def settings_of(flags: Sequence[str]) -> dict[str, Any]:
    """The settings that a node would take from these flags, or `InvalidArgument`."""
    import click

    from nexusnotify import NotificationNode
    from nexusnotify_tools.cli.node import command

    try:
        settings = command.make_context("node", list(flags), help_option_names=[]).params
    except click.UsageError as error:
        raise InvalidArgument(error.format_message()) from None
    if settings["join"]:
        raise InvalidArgument("--join cannot be given, since these nodes join only each other")
    NotificationNode(**settings)  # which checks the values, and does nothing until it is started
    return settings


def split_listen(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The URLs given with --listen, and the other flags."""
    urls, others, remaining = [], [], iter(flags)
    for flag in remaining:
        name, _, value = flag.partition("=")
        if name == "--listen":
            urls.append(value or next(remaining))
        else:
            others.append(flag)
    return urls, others
