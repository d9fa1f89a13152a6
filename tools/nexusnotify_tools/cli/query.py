"""`nexusnotify query`"""

import asyncio
import os
import re
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from functools import partial
from typing import Any

import click

from nexusnotify import Closed, Notification, NotificationReceiver, Subscription
from nexusnotify.errors import NexusNotifyError
from nexusnotify.printable import printable, printable_json
from nexusnotify.query.explain import explain
from nexusnotify.query.sql.parser import parse
from nexusnotify.query.subscription import Query
from nexusnotify.wire.jsonform import notification_to_json, value_to_json
from nexusnotify_tools.cli.options import Access
from nexusnotify_tools.cli.output import counted, say
from nexusnotify_tools.cli.printing import Printer, reading_options
from nexusnotify_tools.cli.query_deployed import FORMS
from nexusnotify_tools.cli.query_options import query_options
from nexusnotify_tools.running import write_stdout

_PLAIN_WORD = re.compile(r"(?!(?:null|true|false|nan|inf)\Z)[^\W\d][\w./:-]*")
_PLAIN_NAME = re.compile(r'[^\s="]+')


class _Forms(click.Command):
    """A group would take the SQL for the name of a subcommand."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        if args and args[0] in FORMS:
            return FORMS[args[0]].make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command(
    "query",
    cls=_Forms,
    epilog="""\b
Examples:
  nexusnotify query 'SELECT key, speed FROM "bus/*" WHERE speed > 30'
  nexusnotify query 'SELECT key, window_start, avg(temperature) AS mean FROM "lab/*"
      GROUP BY key, TUMBLE(time, INTERVAL 10 MINUTES)' --lateness 60
  nexusnotify query --file means.sql --checkpoint means.checkpoint --late late.jsonl --json
  nexusnotify query deploy --file means.sql --name means --replicas 2""",
)
@query_options
@reading_options
@click.option("--processing-time", is_flag=True, help="Go by the time of arrival.")
@click.option("--late", metavar="FILE", help="Append what could not be counted to FILE, as JSON.")
@click.option("--finish", is_flag=True, help="At --timeout, close the open windows for good.")
def command(
    sql: str, as_json: bool, count: int | None, timeout: float | None, **options: Any
) -> None:
    """Run a continuous query.

    \b
      nexusnotify query SQL          Run it here, and print its rows.
      nexusnotify query deploy SQL   Run it on compute nodes, which publish its rows.
      nexusnotify query list         List the deployed queries.
      nexusnotify query stop NAME    End one of them.

    The options below are those of the first form, and the others have a --help of their own.
    `subscribed` appears on standard error once it listens. With EXPLAIN before the SQL, it prints
    the plan and needs no node.
    """
    if options["finish"] and timeout is None:
        raise click.UsageError("--finish needs --timeout")
    plan, is_explained = parse(sql)  # now, so that a mistake does not wait for a node
    if is_explained:
        for line in explain(plan):
            plain = printable(line).encode()
            shown = printable_json(value_to_json({"plan": line})) if as_json else plain
            write_stdout(shown + b"\n")
        return
    printer = Printer(_as_line, as_json, count, timeout)
    printer.run(_query(sql, printer, **options), "row")


def _as_line(row: Notification) -> str:
    pairs = (f"{_text(str(name), _PLAIN_NAME)}={_value(one)}" for name, one in row.data.items())
    revision = row.headers.get("revision")
    return " ".join(pairs) + (f" (revision {revision})" if revision else "")


def _value(value: Any) -> str:
    if isinstance(value, str):
        return _text(value, _PLAIN_WORD)
    if isinstance(value, float | bytes):
        return repr(value)
    text = value_to_json(value).decode()
    return text.strip('"') if isinstance(value, datetime) else text


def _text(text: str, plain: re.Pattern[str]) -> str:
    """In quotes wherever it could pass for a number, or for further columns."""
    return text if plain.fullmatch(text) else value_to_json(text).decode()


class _LateFile:
    query: Subscription

    def __init__(self, path: str) -> None:
        self._path = path
        self._failure: OSError | None = None
        try:
            self._file = open(path, "ab", opener=partial(os.open, mode=0o600))  # noqa: SIM115
        except OSError as error:
            raise click.UsageError(f"--late {path}: {error.strerror}") from None

    async def write(self, late: Notification) -> None:
        try:
            self._file.write(printable_json(notification_to_json(late)) + b"\n")
            self._file.flush()
        except OSError as error:
            # A callback's error would only be logged. Stopping here leaves this one unread.
            self._failure = error
            await self.query.unsubscribe()

    def close(self) -> None:
        with suppress(OSError):  # all has been flushed, but for a write that has failed already
            self._file.close()
        if self._failure:
            raise NexusNotifyError(f"cannot write to {self._path}: {self._failure.strerror}")


async def _query(
    sql: str,
    printer: Printer,
    *,
    nodes: list[str] | None,
    access: Access,
    late: str | None,
    finish: bool,
    **choice: Any,
) -> None:
    async with AsyncExitStack() as stack:
        if late_file := None if late is None else _LateFile(late):
            stack.callback(late_file.close)
            choice["on_late"] = late_file.write
        receiver = NotificationReceiver(nodes, connect_timeout=printer.connect_timeout_s, **access)
        await stack.enter_async_context(receiver)
        query = await receiver.query(sql, on_gap=printer.gap, **choice)
        if late_file:
            late_file.query = query
        stack.callback(lambda: _report_late(query.late))
        say("subscribed")
        with suppress(Closed):
            try:
                await printer.print_from(query)
            except asyncio.CancelledError:
                await _give_the_rest(query, printer, choice, is_over=False)
                raise
            await _give_the_rest(query, printer, choice, is_over=finish)


async def _give_the_rest(
    query: Query, printer: Printer, choice: dict[str, Any], *, is_over: bool
) -> None:
    """Unless the input is over, a checkpoint keeps the open windows for the next run."""
    if not printer.has_enough and (is_over or not choice.get("checkpoint")):
        await query.finish(incomplete=not is_over)
        await printer.print_from(query, to_the_end=True)


def _report_late(count: int) -> None:
    if count:
        say(f"late: {counted(count, 'notification')}")
