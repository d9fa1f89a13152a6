"""Options and value types that several commands share."""

import math
from typing import Any

import click

from nexusnotify.settings import DEFAULT_URL


def positive_number(ctx: click.Context, parameter: click.Parameter, value: Any) -> Any:
    """A callback, since `click.FloatRange` lets NaN through."""
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter(f"{value:g} is not a finite number above 0")
    return value


node_option = click.option(
    "--node",
    "nodes",
    metavar="URL",
    multiple=True,
    callback=lambda ctx, parameter, urls: list(urls) or None,
    help="The node to use; repeat it to give others to try. "
    f"[default: $NEXUSNOTIFY_NODE, or {DEFAULT_URL}]",
)
