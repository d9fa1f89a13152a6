"""What `latest` and `history` share: their flags, and printing an answer that ends."""

from collections.abc import AsyncIterator, Callable
from functools import partial, wraps
from typing import Any

import click

from nexusnotify import Gap, Notification, NotificationReceiver
from nexusnotify.errors import Incomplete, NexusNotifyError
from nexusnotify.events import normal_pattern
from nexusnotify_tools.cli.formats.features import GeoJson
from nexusnotify_tools.cli.formats.lines import Format, JsonLines, TimedText
from nexusnotify_tools.cli.formats.table import Csv
from nexusnotify_tools.cli.options import (
    Access,
    Filtering,
    access_options,
    filter_options,
    node_option,
)
from nexusnotify_tools.cli.output import GapCount, counted, report_lost_nodes, say
from nexusnotify_tools.running import in_thread, run, write_stdout
from nexusnotify_tools.tuning import collect_garbage_rarely

Answer = AsyncIterator[list[Notification] | Gap]


def exporting(ask: Callable[..., Answer]) -> Callable[..., None]:
    """Make a command of `ask`, which gets a receiver, the patterns and the library's arguments."""

    @click.argument("patterns", metavar="PATTERN...", nargs=-1, required=True)
    @click.option("--key", metavar="KEY", help="Only the notifications with this key.")
    @click.option("--json", "as_json", is_flag=True, help="Print a JSON object on each line.")
    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a column for each field.")
    @click.option(
        "--geojson", "as_geojson", is_flag=True, help="Print a GeoJSON FeatureCollection."
    )
    @node_option
    @access_options
    @filter_options
    @wraps(ask)
    def command(
        patterns: tuple[str, ...],
        as_json: bool,
        as_csv: bool,
        as_geojson: bool,
        nodes: list[str] | None,
        access: Access,
        filtering: Filtering,
        **choice: Any,
    ) -> None:
        if as_json + as_csv + as_geojson > 1:
            raise click.UsageError("give only one of --json, --csv and --geojson")
        form = JsonLines() if as_json else Csv(say) if as_csv else GeoJson() if as_geojson else None
        export, wanted = _Export(form or TimedText()), list(map(normal_pattern, patterns))

        async def work() -> None:
            async with NotificationReceiver(nodes, **access) as receiver:
                await export.print(ask(receiver, wanted, **filtering, **choice))

        report_lost_nodes()
        collect_garbage_rarely()
        try:
            run(work())
        except BrokenPipeError:
            pass  # the reader has all it wants, as with `| head`
        except KeyboardInterrupt:
            export.problems.append("it was interrupted, so the output is cut short")
        if problems := export.problems + export.gaps.losses():
            raise NexusNotifyError("; ".join(problems))

    return command


class _Export:
    """Writes from a thread, so that a slow reader of the output does not hold up the link."""

    def __init__(self, form: Format) -> None:
        self.gaps = GapCount()
        self.problems: list[str] = []
        self._form = form

    async def print(self, answer: Answer) -> None:
        """What has been found is printed whole, even if the rest cannot be had."""
        count = 0
        try:
            async for found in answer:
                if isinstance(found, Gap):
                    await in_thread(partial(say, f"gap: {self.gaps.add(found)}"))
                else:
                    count += len(found)
                    await _write(self._form.add(found))
        except Incomplete as error:
            self.problems.append(str(error).rpartition(" (")[0])  # its remedy is for programs
        except NexusNotifyError as error:
            if not count:
                raise
            self.problems.append(f"it stopped after {counted(count, 'notification')}: {error}")
        await _write(self._form.end())


async def _write(output: bytes) -> None:
    if output:
        await in_thread(partial(write_stdout, output))
