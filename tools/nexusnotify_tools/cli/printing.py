"""What `sub`, `observe` and `query` share: their flags, and printing until there is enough."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import click

from nexusnotify import Gap, Notification, Subscription
from nexusnotify.client.consumer import HAS_ENDED
from nexusnotify.client.inner import consumer_of
from nexusnotify.errors import NexusNotifyError, NodeUnreachable, Timeout
from nexusnotify.printable import printable, printable_json
from nexusnotify.settings import DEFAULT_CONNECT_TIMEOUT_S
from nexusnotify.tasks import deadline_in, log, now
from nexusnotify.wire.jsonform import gap_to_json, notification_to_json
from nexusnotify_tools.cli.options import positive_number, seconds, shard_value, start_value
from nexusnotify_tools.cli.output import GapCount, counted, report_lost_nodes, say
from nexusnotify_tools.running import in_thread, run, write_stdout
from nexusnotify_tools.tuning import collect_garbage_rarely

_BATCH = 1024
_LAST_WRITE_S = 2.0
_OPTIONS = (
    click.option("--json", "as_json", is_flag=True, help="Print a JSON object on each line."),
    click.option("--count", type=click.IntRange(min=1), metavar="N", help="End after N."),
    click.option(
        "--timeout",
        type=seconds,
        callback=positive_number,
        metavar="S",
        help="End after S seconds in all. That is a failure if --count was not reached.",
    ),
    click.option(
        "--start",
        default="now",
        type=start_value,
        metavar="WHERE",
        help="now (the default), last (each latest value first), retained, a cursor, how long ago "
        "(1h), or a time (2026-01-02T08:00Z).",
    ),
    click.option(
        "--checkpoint",
        metavar="FILE",
        help="Keep the position in FILE, and carry on from there if it exists.",
    ),
    click.option(
        "--shard",
        callback=shard_value,
        metavar="I/N",
        help="Take share I of N, from 0, split by key.",
    ),
)


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def _is_not_raised(record: logging.LogRecord) -> bool:
    """What ends a subscription is raised too, and so becomes the command's last line."""
    return record.msg != HAS_ENDED


class Printer:
    """Writes from a thread, so that a slow reader holds up this subscription but not its link."""

    def __init__(
        self,
        as_text: Callable[[Notification], str],
        as_json: bool,
        count: int | None,
        timeout_s: float | None,
    ) -> None:
        # With a total time, a node that starts late is waited for until that runs out.
        self.connect_timeout_s = timeout_s or DEFAULT_CONNECT_TIMEOUT_S
        self._as_text, self._as_json = as_text, as_json
        self._count, self._timeout_s = count, timeout_s
        self._deadline: float | None = None
        self._printed, self._gaps = 0, GapCount()

    @property
    def has_enough(self) -> bool:
        return self._printed == self._count

    def run(self, work: Coroutine[Any, Any, None], noun: str) -> None:
        """Raises if something was lost, however that ends, or if the count was not reached."""

        async def timed() -> None:
            report_lost_nodes()
            log.addFilter(_is_not_raised)
            self._deadline = deadline_in(self._timeout_s)
            await work

        collect_garbage_rarely()
        problems = []
        try:
            run(timed())
        except BrokenPipeError:
            pass  # the reader has all it wants, as with `| head`
        except KeyboardInterrupt:
            problems += self._shortfall(noun, "before it was interrupted")
        else:
            problems += self._shortfall(noun, f"in {self._timeout_s or 0:g} s")
        finally:
            log.removeFilter(_is_not_raised)
        if problems := problems + self.losses():
            raise NexusNotifyError("; ".join(problems))

    def losses(self) -> list[str]:
        return self._gaps.losses()

    def _shortfall(self, noun: str, when: str) -> list[str]:
        if self._count is None or self.has_enough:
            return []
        return [f"received {self._printed:,} of {counted(self._count, noun)} {when}"]

    async def print_from(self, subscription: Subscription, *, to_the_end: bool = False) -> None:
        while not self.has_enough:
            left_s = None if self._deadline is None or to_the_end else self._deadline - now()
            if left_s is not None and left_s <= 0:
                return
            wanted = min(_BATCH, self._count - self._printed) if self._count else _BATCH
            try:
                batch = await subscription.receive_many(wanted, left_s)
            except NodeUnreachable:
                raise
            except Timeout:
                return
            handing = asyncio.ensure_future(self.hand_on(batch))
            try:
                await asyncio.shield(handing)
            except asyncio.CancelledError:
                # Or a checkpoint would repeat lines that a signal had not kept from being written.
                await asyncio.wait([handing], timeout=_LAST_WRITE_S)
                if not handing.cancel() and not handing.exception():
                    consumer_of(subscription).ask_for_more()
                raise
            self._printed += len(batch)

    async def hand_on(self, batch: Sequence[Notification]) -> None:
        if self._as_json:
            lines = printable_json(b"\n".join(map(notification_to_json, batch)))
        else:
            lines = "\n".join(map(printable, map(self._as_text, batch))).encode()
        await in_thread(partial(write_stdout, lines + b"\n"))

    async def gap(self, gap: Gap) -> None:
        text = self._gaps.add(gap)
        if self._as_json:
            with suppress(BrokenPipeError):  # here it would only be logged; the next write ends us
                await in_thread(partial(write_stdout, printable_json(gap_to_json(gap)) + b"\n"))
        else:
            await in_thread(partial(say, f"gap: {text}"))
