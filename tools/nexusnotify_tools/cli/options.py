"""Options and value types that several commands share."""

import math
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, TypedDict

import click

from nexusnotify.limits import MAX_SHARDS
from nexusnotify.security.credentials import read_secret_file
from nexusnotify.settings import DEFAULT_URL


class Access(TypedDict, total=False):
    """Arguments for a client. It takes what is left out from the environment."""

    cluster: str
    secret: str


def positive_number(ctx: click.Context, parameter: click.Parameter, value: Any) -> Any:
    """A callback, since `click.FloatRange` lets NaN through."""
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter(f"{value:g} is not a finite number above 0")
    return value


def shard_value(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    parts = re.fullmatch(r"\s*([0-9]{1,9})\s*[/,:]\s*([0-9]{1,9})\s*", text)
    if not parts:
        raise click.BadParameter(f"{text!r} is not I/N, such as 0/4 for the first of four shares")
    if not int(parts[1]) < int(parts[2]) <= MAX_SHARDS:
        raise click.BadParameter(f"in {text!r}, I must be below N, and N at most {MAX_SHARDS:,}")
    return int(parts[1]), int(parts[2])


node_option = click.option(
    "--node",
    "nodes",
    metavar="URL",
    multiple=True,
    callback=lambda ctx, parameter, urls: list(urls) or None,
    help="The node to use; repeat it to give others to try. "
    f"[default: $NEXUSNOTIFY_NODE, then {DEFAULT_URL}, then discovery]",
)


def _refuse_secret(_: click.Context, __: click.Parameter, value: str | None) -> None:
    if value is not None:
        raise click.UsageError(
            "a secret or token cannot be a flag's value, which other users of this machine can "
            "see; use --secret-file, NEXUSNOTIFY_SECRET or NEXUSNOTIFY_TOKEN"
        )


no_secret_option = click.option(
    "--secret", "--token", hidden=True, expose_value=False, callback=_refuse_secret
)


def access_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --cluster and --secret-file, and pass them on as `access`."""

    @click.option(
        "--cluster",
        metavar="NAME",
        help="Use only a node of this cluster. [default: $NEXUSNOTIFY_CLUSTER]",
    )
    @click.option(
        "--secret-file",
        metavar="FILE",
        help="The cluster's secret. [default: $NEXUSNOTIFY_TOKEN or $NEXUSNOTIFY_SECRET]",
    )
    @no_secret_option
    @wraps(command)
    def with_access(cluster: str | None, secret_file: str | None, **others: Any) -> None:
        access = Access()
        if cluster is not None:
            access["cluster"] = cluster
        if secret_file is not None:
            access["secret"] = read_secret_file(secret_file)
        command(access=access, **others)

    return with_access
