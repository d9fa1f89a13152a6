"""The SQL and the flags that `query` and `query deploy` share."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import click

from nexusnotify.query.options import checked_timing
from nexusnotify.settings import DEFAULT_IDLE_S, DEFAULT_MAX_STATE
from nexusnotify.where.parser import MAX_TEXT_BYTES
from nexusnotify_tools.cli.inputs import note, opened, text_encoding
from nexusnotify_tools.cli.options import access_options, filter_options, node_option, seconds
from nexusnotify_tools.cli.output import say
from nexusnotify_tools.files.lines import Lines


def query_options(command: Callable[..., None]) -> Callable[..., None]:
    """Pass on `sql`, `nodes`, `access`, and the others as the library names them."""

    @click.argument("words", metavar="SQL", nargs=-1)
    @click.option("--file", "path", metavar="FILE", help="Read the SQL from FILE, or - for input.")
    @click.option("--encoding", type=text_encoding, metavar="NAME", help="That of --file.")
    @node_option
    @access_options
    @click.option(
        "--lateness",
        type=seconds,
        default=0,
        metavar="S",
        help="Keep a window open until the sources' times are S seconds past it.",
    )
    @click.option(
        "--idle",
        type=seconds,
        default=DEFAULT_IDLE_S,
        metavar="S",
        help=f"Stop waiting for a source after S seconds of silence. [default: {DEFAULT_IDLE_S:g}]",
    )
    @click.option(
        "--max-state",
        type=int,
        default=DEFAULT_MAX_STATE,
        metavar="N",
        help=f"Fail past N open groups and held readings. [default: {DEFAULT_MAX_STATE}]",
    )
    @lambda inner: filter_options(inner, in_sql=True)
    @wraps(command)
    def with_query(
        words: tuple[str, ...],
        path: str | None,
        encoding: str | None,
        filtering: dict[str, Any],
        **others: Any,
    ) -> None:
        timing = others["lateness"], others["idle"], others["max_state"]
        checked_timing(*timing, others.get("processing_time", False))
        command(sql=_sql(words, path, encoding), **filtering, **others)

    return with_query


def _sql(words: tuple[str, ...], path: str | None, encoding: str | None) -> str:
    if words and words[0] in ("deploy", "list", "stop"):
        raise click.UsageError(f"put {words[0]} straight after query, before any flag")
    if len(words) > 1:
        raise click.UsageError(
            f"the SQL came as {len(words)} arguments; put it in quotes, or use --file"
        )
    if bool(words) == (path is not None):
        raise click.UsageError("give the SQL, or --file" + ", not both" * bool(words))
    if path is not None or words[0] == "-":
        return _read("-" if path is None else path, encoding)
    if words[0].lower().endswith(".sql") and len(words[0].split()) == 1:
        raise click.UsageError(f"to read the SQL from a file, give --file {words[0]}")
    return words[0]


def _read(path: str, encoding: str | None) -> str:
    if path == "-" and sys.stdin and sys.stdin.isatty():
        say("type the query, and end with Ctrl-D")
    with opened(path) as (name, stream):
        return Lines(stream, encoding, partial(note, name)).whole(MAX_TEXT_BYTES)
