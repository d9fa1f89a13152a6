"""`nexusnotify node`"""

import asyncio
import dataclasses
from contextlib import suppress
from typing import Any

import click

from nexusnotify import NotificationNode
from nexusnotify.errors import ListenError
from nexusnotify.limits import parse_size, size_text
from nexusnotify.settings import DEFAULT_URL, NodeSettings
from nexusnotify_tools.cli.output import say, write_stdout
from nexusnotify_tools.cli.running import run

_FREE_PORT_URL = DEFAULT_URL.rpartition(":")[0] + ":0"


def _flag(setting: dataclasses.Field[Any]) -> click.Option:
    default = setting.default
    details: dict[str, Any] = {"default": default, "show_default": True}
    if isinstance(default, bool):
        details = {"is_flag": True}
    elif isinstance(default, tuple):
        details = {"multiple": True, "metavar": "URL"}
    elif setting.name.endswith("_bytes") and isinstance(default, int):
        details |= {"type": parse_size, "metavar": "SIZE", "default": size_text(default)}
    else:
        details["metavar"] = "NAME" if isinstance(default, str) else "S"
    name = "--" + setting.name.replace("_", "-")
    return click.Option([name], help=setting.metadata["help"], **details)


@click.command(
    "node",
    params=[_flag(setting) for setting in dataclasses.fields(NodeSettings)],
    help=f"""Run a node until Ctrl-C or SIGTERM.

    It prints `ready URL...` once it serves. Without --listen it takes {DEFAULT_URL}, or a free
    port if that one is in use. --listen and --join can be repeated.
    """,
    epilog="""\b
Examples:
  nexusnotify node
  nexusnotify node --listen tcp://127.0.0.1:8101 --join tcp://127.0.0.1:8100""",
)
@click.option(
    "--no-discovery",
    is_flag=True,
    expose_value=False,
    help="Find other nodes only through --join, as this version always does.",
)
def command(**settings: Any) -> None:
    with suppress(KeyboardInterrupt):  # a signal is how a node is meant to end
        run(_serve(settings))


async def _serve(settings: dict[str, Any]) -> None:
    node = await (_start(settings) if settings["listen"] else _start_on_default_port(settings))
    try:
        with suppress(BrokenPipeError):  # a node serves whether or not anyone reads this
            write_stdout(" ".join(["ready", *node.urls]).encode() + b"\n")
        await asyncio.Event().wait()
    finally:
        await node.close()


async def _start_on_default_port(settings: dict[str, Any]) -> NotificationNode:
    try:
        return await _start(settings | {"listen": (DEFAULT_URL,)})
    except ListenError:
        node = await _start(settings | {"listen": (_FREE_PORT_URL,)})
        say(f"{DEFAULT_URL} is taken, so clients reach this node with --node {node.urls[0]}")
        return node


async def _start(settings: dict[str, Any]) -> NotificationNode:
    node = NotificationNode(**settings)
    await node.start()
    return node
