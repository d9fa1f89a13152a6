"""What `sub`, `observe` and `query` share: their flags, and printing until there is enough."""

from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import click

from nexusnotify import Gap, Notification, Subscription
from nexusnotify.errors import NodeUnreachable, Timeout
from nexusnotify.settings import DEFAULT_CONNECT_TIMEOUT_S
from nexusnotify.tasks import deadline_in, now
from nexusnotify.wire.jsonform import gap_to_json, notification_to_json
from nexusnotify_tools.cli.options import positive_number, seconds, shard_value
from nexusnotify_tools.cli.output import (
    counted,
    printable,
    report_lost_nodes,
    say,
    short_id,
    write_stdout,
)
from nexusnotify_tools.cli.running import in_thread, run

_BATCH = 1024
_OPTIONS = (
    click.option("--json", "as_json", is_flag=True, help="Print a JSON object on each line."),
    click.option("--count", type=click.IntRange(min=1), metavar="N", help="End after N."),
    click.option(
        "--timeout",
        type=seconds,
        callback=positive_number,
        metavar="S",
        help="End after S seconds in all. That is a failure only if --count was not reached.",
    ),
    click.option(
        "--start",
        default="now",
        metavar="WHERE",
        help="now (the default), last (each latest value first), retained, or a cursor.",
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
        self._printed = 0

    @property
    def has_enough(self) -> bool:
        return self._printed == self._count

    def run(self, work: Coroutine[Any, Any, None], noun: str) -> None:
        """Raises if that ends before the count is reached."""

        async def timed() -> None:
            report_lost_nodes()
            self._deadline = deadline_in(self._timeout_s)
            await work

        try:
            run(timed())
        except KeyboardInterrupt:
            if self._count is not None and not self.has_enough:
                raise
        if self._count is not None and not self.has_enough:
            wanted = counted(self._count, noun)
            raise Timeout(f"received {self._printed:,} of {wanted} in {self._timeout_s:g} s")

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
            await self.hand_on(batch)
            self._printed += len(batch)

    async def hand_on(self, batch: Sequence[Notification]) -> None:
        if self._as_json:
            lines = list(map(notification_to_json, batch))
        else:
            lines = [printable(self._as_text(one)).encode() for one in batch]
        await in_thread(partial(write_stdout, b"\n".join(lines) + b"\n"))

    async def gap(self, gap: Gap) -> None:
        if self._as_json:
            with suppress(BrokenPipeError):  # here it would only be logged; the next write ends us
                await in_thread(partial(write_stdout, gap_to_json(gap) + b"\n"))
            return
        end = "onwards" if gap.last is None else f"to {gap.last}"
        source = gap.source_name or short_id(gap.source) or "unknown sources"
        await in_thread(partial(say, f"gap: {source}, numbers {gap.first} {end} ({gap.reason})"))
