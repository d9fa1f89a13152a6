"""`nexusnotify query deploy`, `list` and `stop`"""

import inspect
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

import click

from nexusnotify.printable import printable
from nexusnotify.query import Deployment, Deployments
from nexusnotify.query.deployed.strategies import ALLOCATIONS, PARTITIONS
from nexusnotify_tools.cli.formats.lines import time_text
from nexusnotify_tools.cli.options import (
    Access,
    access_options,
    node_option,
    positive_number,
    seconds,
    start_value,
)
from nexusnotify_tools.cli.output import print_json, print_table, say, short_id
from nexusnotify_tools.cli.query_options import query_options
from nexusnotify_tools.running import run


class _WordOrTime(click.Choice[Any]):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return start_value(value)  # `deploy` refuses any other word, and says what it takes


@click.command(
    "deploy",
    epilog="""\b
Examples:
  nexusnotify query deploy --file means.sql --name means
  nexusnotify query deploy --file means.sql --replicas 2 --fragments 4 --partition stateful
  nexusnotify query deploy 'SELECT * FROM "bus/*" WHERE speed > 30' --event alarm/speed""",
)
@click.option("--name", metavar="NAME", help="For list and stop. [default: from the query]")
@click.option("--event", metavar="EVENT", help="The event of its rows. [default: query/NAME]")
@click.option(
    "--start",
    type=_WordOrTime(["now", "retained"]),
    default="now",
    metavar="WHERE",
    help="now (the default), retained, how long ago (1h), or a time (2026-01-02T08:00Z).",
)
@query_options
@click.option(
    "--partition",
    type=click.Choice(list(PARTITIONS)),
    default="whole",
    help="One task, one for each operator, or partial aggregates near the sources. "
    "[default: whole]",
)
@click.option(
    "--replicas", type=int, default=1, metavar="N", help="Run N copies, on different nodes."
)
@click.option(
    "--fragments", type=int, default=1, metavar="N", help="Split the groups among N tasks."
)
@click.option(
    "--allocate",
    type=click.Choice(list(ALLOCATIONS)),
    help="How nodes are chosen. [default: least-load]",
)
@click.option(
    "--on",
    multiple=True,
    metavar="NODE",
    help="Use this compute node, given by URL or id, in place of --allocate. Repeatable.",
)
@click.option(
    "--timeout",
    type=seconds,
    default=30,
    callback=positive_number,
    metavar="S",
    help="How long to wait for it to run. [default: 30]",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def deploy(
    nodes: list[str] | None,
    access: Access,
    allocate: str | None,
    on: tuple[str, ...],
    as_json: bool,
    **wish: Any,
) -> None:
    """Run a query on the nodes that were started with --compute, until it is stopped.

    Once it runs, this prints the event as which its rows are published, and ends.
    """
    if on and allocate:
        raise click.UsageError("give --allocate or --on, not both")

    async def deployed() -> tuple[Deployment, Sequence[Deployment]]:
        async with Deployments(nodes, **access) as deployments:
            made = await deployments.deploy(allocate=on or allocate or "least-load", **wish)
            return made, await deployments.list()

    made, everything = run(deployed())
    equals = _shared_with(made, everything)
    sharing = f", and shares the computation of {', '.join(equals)}" if equals else ""
    say(f"{made.name} is running{sharing}")
    if as_json:
        print_json(_as_json(made, everything))
    else:
        print(printable(made.event), flush=True)


@click.command("list")
@node_option
@access_options
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array, with every task.")
def list_deployed(nodes: list[str] | None, access: Access, as_json: bool) -> None:
    """List the deployed queries. Their counts are a few seconds old."""

    async def listed() -> Sequence[Deployment]:
        async with Deployments(nodes, **access) as deployments:
            return await deployments.list()

    everything = run(listed())
    if as_json:
        print_json([_as_json(one, everything) for one in everything])
    elif not everything:
        say("no query is deployed")
    else:
        headings = "NAME", "STATE", "EVENT", "ROWS", "LATE", "ON NODES", "OPTIONS", "SQL"
        print_table(headings, map(_cells, everything))
        for one in everything:
            if one.error:
                say(f"{one.name} has failed: {one.error}")


@click.command("stop")
@click.argument("name")
@node_option
@access_options
def stop(name: str, nodes: list[str] | None, access: Access) -> None:
    """End the deployed query NAME. Its open windows yield no rows."""

    async def stopped() -> None:
        async with Deployments(nodes, **access) as deployments:
            await deployments.stop(name)

    run(stopped())
    say(f"{name} is stopped")


def _shared_with(one: Deployment, everything: Sequence[Deployment]) -> list[str]:
    def task_ids(deployment: Deployment) -> list[str]:
        return [task["id"] for task in deployment.tasks]

    others = (other for other in everything if other.name != one.name)
    return [other.name for other in others if task_ids(other) == task_ids(one)]


def _as_json(one: Deployment, everything: Sequence[Deployment]) -> dict[str, Any]:
    options = one.options | {"start": _start_text(one.options["start"])}
    return {**asdict(one), "options": options, "shared_with": _shared_with(one, everything)}


def _start_text(start: str | datetime) -> str:
    return start if isinstance(start, str) else time_text(start)


def _cells(one: Deployment) -> list[str | list[str]]:
    nodes = dict.fromkeys(short_id(task["node"]) for task in one.tasks if task["node"])
    counts = f"{one.rows:,}", f"{one.late:,}"
    sql = one.sql.strip().expandtabs(4).splitlines()
    return [one.name, one.state, one.event, *counts, list(nodes), _options_text(one.options), sql]


def _options_text(options: dict[str, Any]) -> str:
    """Those that are not the defaults. An area can be large, so only its type is shown."""
    defaults = inspect.signature(Deployments.deploy).parameters
    short = options | {
        "start": _start_text(options["start"]),
        "area": options["area"] and options["area"]["type"],
        "units": ",".join(map(":".join, options["units"].items())) or None,
        "partition": options["partition"] or "custom",
    }
    return " ".join(
        f"{name}={','.join(value) if isinstance(value, list) else value}"
        for name, value in short.items()
        if value != defaults[name].default
    )


FORMS = {"deploy": deploy, "list": list_deployed, "stop": stop}
