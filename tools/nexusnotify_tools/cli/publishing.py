"""Sends what `pub` reads: pacing, progress, bad rows, and the final flush."""

import asyncio
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache, partial
from time import time_ns
from typing import Any, NamedTuple

import msgspec

from nexusnotify import NotificationSource
from nexusnotify.client.in_bulk import Bulk, publish_bulk
from nexusnotify.client.shared_source import publisher_of
from nexusnotify.errors import InvalidArgument, NexusNotifyError
from nexusnotify.wire.values import encode, encode_plain
from nexusnotify_tools.cli.inputs import FileInput, Input, OneInput
from nexusnotify_tools.cli.options import Access
from nexusnotify_tools.cli.output import counted, overrun_text, report_lost_nodes, say
from nexusnotify_tools.cli.streams import for_styles
from nexusnotify_tools.files import BadRow, Row, UnreadableFile
from nexusnotify_tools.files.model import in_part
from nexusnotify_tools.files.records import ByColumn, Rows
from nexusnotify_tools.running import in_thread

_LAST_FLUSH_S = 1.0  # after Ctrl-C or a failure
_LEAST_TOGETHER = 4  # fewer rows are quicker one by one


class Common(NamedTuple):
    """What is said of every event and notification. A row's own key, time and location win."""

    area: dict[str, Any] | None
    crs: str | None
    units: dict[str, str] | None
    location: tuple[float, ...] | None
    headers: dict[str, str] | None
    lifetime: float | None
    key: str | None = None
    time: datetime | None = None

    @property
    def is_described(self) -> bool:
        return bool(self.area or self.crs or self.units)


async def publish_all(
    rows: Input,
    nodes: list[str] | None,
    access: Access,
    rate: float | None,
    common: Common,
    spool: str | None = None,
) -> bool:
    """Publish every good row, and return whether all were good. An overrun raises."""
    report_lost_nodes()
    source = NotificationSource(nodes, spool=spool, **access)
    sender = _Sender(source, rate, common)
    try:
        if spool:
            sender.do_without_node()
        with _progress_bar(rows, lambda: sender.sent):
            await sender.send(rows)
    except asyncio.CancelledError:
        await sender.close(_LAST_FLUSH_S)
        raise
    except BaseException:
        await sender.give_up()
        raise
    await sender.close()
    return not sender.faults


class _Sender:
    def __init__(self, source: NotificationSource, rate: float | None, common: Common) -> None:
        self._source = source
        self._common = common
        self._advertised: set[str] = set()
        self._interval_s = 1 / rate if rate else 0
        self._due = 0.0
        self._overrun = 0
        self._needs_node, self._has_begun = True, False
        self._sent_at_us = 0
        self._earlier = publisher_of(source).outbox.published  # in a spool
        self.faults = 0

    @property
    def sent(self) -> int:
        return publisher_of(self._source).outbox.published - self._earlier

    def do_without_node(self) -> None:
        publisher_of(self._source).check_open()  # what waits is sent before any input has come
        self._needs_node = False

    async def send(self, rows: Input) -> None:
        if isinstance(rows, OneInput):
            await self._publish(Row(0, rows.event, rows.data))
            return
        read = partial(next, iter(rows), None)
        try:
            # Rows that are made in another thread cost a quarter more.
            while item := await in_thread(read) if rows.may_wait else read():
                name, batch = item
                for run in batch:
                    if isinstance(run, BadRow):
                        self._fault(f"{name}:{run.line}: {run.cause}")
                    elif not await self._send_together(run):
                        await self._send_each(name, run)
                    self._sent_at_us = time_ns() // 1000
                await asyncio.sleep(0)
        except UnreadableFile as error:
            if not self.sent:
                raise
            self._fault(f"Error: {error}")  # what was read before it still gets its full flush

    async def close(self, timeout_s: float | None = None) -> None:
        flushed = await self._source.close(timeout_s)
        if self.faults:
            say(f"published {counted(self.sent, 'row')}, with {counted(self.faults, 'error')}")
        if overrun := max(self._overrun, flushed.overrun):
            raise NexusNotifyError(overrun_text(overrun))

    async def give_up(self) -> None:
        """Say how far it came. The failure that has stopped it is the one to raise."""
        doubt = ""
        try:
            await self._source.close(_LAST_FLUSH_S)
        except NexusNotifyError:
            if unsafe := publisher_of(self._source).unsafe:
                doubt = f", of which the last {unsafe:,} may not have arrived"
        if self._has_begun:
            say(f"stopped after publishing {counted(self.sent, 'row')}{doubt}")

    async def _send_together(self, rows: Rows) -> bool:
        """False, with nothing sent, if a row must be paced, advertised or refused."""
        common = self._common
        if self._interval_s or not self._has_begun or len(rows.lines) < _LEAST_TOGETHER:
            return False
        if common.is_described and not self._advertised.issuperset(rows.events):
            return False
        try:
            values = _encoded(rows.data)
        except InvalidArgument:
            return False
        bulk = Bulk(
            rows.events,
            values,
            _or_else(rows.keys, common.key),
            _or_else(rows.times, common.time),
            _or_else(rows.locations, common.location),
            rows.has_points,
        )
        return await publish_bulk(
            self._source, bulk, common.headers, common.lifetime, self._sent_at_us
        )

    async def _send_each(self, name: str, rows: Rows) -> None:
        for row in rows.one_by_one():
            if self._interval_s and self._has_begun:
                await self._pace()
            try:
                await self._publish(row)
            except InvalidArgument as error:
                self._fault(f"{name}:{row.line}: {in_part(row.part, error)}")
                continue
            if not self._has_begun:
                if self._needs_node:  # a missing one would else be noticed only when the input ends
                    self._overrun = (await self._source.flush()).overrun
                self._has_begun = True
                self._due = asyncio.get_running_loop().time()

    async def _publish(self, row: Row) -> None:
        area, crs, units, location, headers, lifetime, key, time = self._common
        if self._common.is_described and row.event not in self._advertised:
            await self._source.advertise(row.event, area=area, crs=crs, units=units)
            self._advertised.add(row.event)
        await self._source.publish(
            row.event,
            row.data,
            key=row.key or key,
            time=row.time or time,
            location=row.location or location,
            headers=headers,
            lifetime=lifetime,
        )

    async def _pace(self) -> None:
        now = asyncio.get_running_loop().time()
        # Make up for sleeping too long, but not with a burst after a pause in the input.
        self._due = max(self._due + self._interval_s, now - 0.02)
        if self._due > now:
            await asyncio.sleep(self._due - now)

    def _fault(self, message: str) -> None:
        self.faults += 1
        say(message)


def _or_else(column: Sequence[Any], default: object) -> Sequence[Any]:
    return [own or default for own in column] if default else column


def _encoded(data: Sequence[Any]) -> list[bytes]:
    """A table's cells need no check. A struct costs less than a dict, and gives the same bytes."""
    if isinstance(data, ByColumn) and (row_type := _row_type(tuple(data.columns))):
        return list(map(encode_plain, map(row_type, *data.columns.values())))
    return list(map(encode, data))


@lru_cache(maxsize=1)
def _row_type(names: tuple[str, ...]) -> type | None:
    renamed = {f"field_{index}": name for index, name in enumerate(names)}
    try:
        return msgspec.defstruct("Row", list(renamed), rename=renamed, gc=False)
    except ValueError:  # a name has a quote, a backslash or a control character
        return None


@contextmanager
def _progress_bar(rows: Input, sent: Callable[[], int]) -> Iterator[None]:
    """Show how far through its files `pub` is, if standard error is a terminal."""
    if not (isinstance(rows, FileInput) and sys.stderr and sys.stderr.isatty()):
        yield
        return
    from rich import progress
    from rich.console import Console
    from rich.live import Live

    console = Console(file=for_styles(sys.stderr))
    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[rows]}"),
        progress.TimeElapsedColumn(),
        console=console,
    )
    task = bar.add_task("", total=rows.total_bytes, rows="")

    def current() -> progress.Progress:
        bar.update(task, completed=rows.bytes_done, rows=counted(sent(), "row"))
        return bar

    with Live(get_renderable=current, console=console, redirect_stdout=False):
        yield
