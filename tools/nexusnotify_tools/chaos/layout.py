"""The nodes of a cluster: their names, and the flags that each is started with."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted
from nexusnotify.settings import NodeSettings
from nexusnotify_tools.chaos.words import one_of

MAX_NODES = 64

# The flags of `nexusnotify node`, by the node's name.
Layout = dict[str, list[str]]

_TCP, _SOAP = "tcp://127.0.0.1:0", "http://127.0.0.1:0"
# What the nodes listen on, in turn.
TRANSPORTS = {"tcp": [[_TCP]], "soap": [[_SOAP]], "mixed": [[_SOAP], [_TCP, _SOAP], [_TCP]]}

_TEMPORARY = "(a temporary folder)"
_REFUSED = {
    "join": "these nodes join only each other",
    "discovery": "these nodes join only each other",
    "advertise": "faults know a node by the URLs that it listens on",
    "secret_file": "these nodes and their workload run with no secret",
    "config": "these nodes take only flags",
    "check": "the nodes would not start",
}


def layout_of(nodes: int, options: Sequence[str] = ()) -> Layout:
    if not isinstance(nodes, int) or not 1 <= nodes <= MAX_NODES:
        raise InvalidArgument(f"the number of nodes is {quoted(nodes)}; give 1 to {MAX_NODES}")
    if options:
        settings_of(options)
    return {f"n{number}": list(options) for number in range(1, nodes + 1)}


def set_transport(layout: Layout, transport: str) -> None:
    """Make the nodes listen as one of `TRANSPORTS` says, in place of any --listen so far."""
    turns = TRANSPORTS[one_of(transport, TRANSPORTS, "a transport")]
    for flags, urls in zip(layout.values(), cycle(turns)):
        flags[:] = [*split_listen(flags)[1], *(f"--listen={url}" for url in urls)]


def needs_folder(flags: Sequence[str]) -> bool:
    """Whether the flags ask for a disk, and name no folder. It then gets a temporary one."""
    return bool(flags) and settings_of(flags).data_dir == _TEMPORARY


def settings_of(flags: Sequence[str]) -> NodeSettings:
    """The settings that a node would take from these flags, or `InvalidArgument`."""
    import click

    from nexusnotify import NotificationNode
    from nexusnotify_tools.settings.flags import node_flags
    from nexusnotify_tools.settings.loading import load

    command = click.Command("node", params=node_flags())
    try:
        given = command.make_context("node", list(flags), help_option_names=[]).params
    except click.UsageError as error:
        raise InvalidArgument(error.format_message()) from None
    for key, reason in _REFUSED.items():
        if given.pop(key):
            raise InvalidArgument(f"--{key.replace('_', '-')} cannot be given, since {reason}")
    settings = load(given, {}, None).settings
    NotificationNode(listen=settings.listen)  # checks the URLs, and does nothing until started
    has_disk = bool(given["disk"]) or settings.copies > 1
    data_dir = settings.data_dir or (_TEMPORARY if has_disk else None)
    return replace(settings, disk=False, data_dir=data_dir)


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
