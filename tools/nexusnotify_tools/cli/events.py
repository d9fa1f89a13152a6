"""`nexusnotify events`"""

from collections.abc import Mapping
from typing import Any

import click

from nexusnotify.client.inspection import list_events
from nexusnotify.errors import NexusNotifyError
from nexusnotify_tools.cli.options import Access, access_options, node_option
from nexusnotify_tools.cli.output import print_json, print_table, say, short_id
from nexusnotify_tools.running import run


@click.command(
    "events",
    epilog="""\b
Examples:
  nexusnotify events
  nexusnotify events 'bus/*' --json | jq -r '.[].event'""",
)
@click.argument("pattern", default="**")
@node_option
@access_options
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array, with whole ids.")
def command(pattern: str, nodes: list[str] | None, access: Access, as_json: bool) -> None:
    """List the cluster's advertised events, or those that match PATTERN.

    Each comes with its sources, their nodes, and the nodes that store its advertisement.
    """
    listing = run(list_events(nodes, pattern, **access))
    if as_json:
        print_json(listing.events)
    elif listing.events:
        print_table(
            ("EVENT", "SOURCE", "AT NODE", "STORED ON"),
            [
                (
                    entry["event"],
                    [_source(source) for source in entry["sources"]],
                    [_address(source["node"]) for source in entry["sources"]],
                    " ".join(short_id(node["id"]) for node in entry["replicas"]),
                )
                for entry in listing.events
            ],
        )
    elif not listing.unreachable:
        say(f"no advertised event matches {pattern!r}")
    if listing.unreachable:
        silent = ", ".join(map(_address, listing.unreachable))
        raise NexusNotifyError(f"the list may be incomplete: no answer from {silent}")


def _source(source: Mapping[str, Any]) -> str:
    name = str(source["name"] or short_id(source["id"]))
    return name if source["state"] == "live" else f"{name} ({source['state']})"


def _address(node: Mapping[str, Any]) -> str:
    return str(node["urls"][0]) if node["urls"] else short_id(node["id"])
