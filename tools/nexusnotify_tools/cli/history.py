"""`nexusnotify history`"""

from typing import Any

import click

from nexusnotify import NotificationReceiver
from nexusnotify.client.history import batches
from nexusnotify_tools.cli.exporting import Answer, exporting
from nexusnotify_tools.cli.options import past_time


@click.command(
    "history",
    epilog="""\b
Examples:
  nexusnotify history bus/position --key 5009 --since 1h
  nexusnotify history 'lab/*' --since 2026-01-02T08:00Z --until 2026-01-02T09:00Z --csv > lab.csv
  nexusnotify history 'bus/*' --since 10m --where 'speed > 30' --geojson > fast.geojson""",
)
@click.option(
    "--since",
    type=past_time,
    metavar="TIME",
    help="From this time, such as 2026-01-02T08:00Z, or 1h for an hour ago. [default: the first]",
)
@click.option(
    "--until",
    type=past_time,
    metavar="TIME",
    help="Up to this time, but not at it. [default: the last]",
)
@exporting
def command(receiver: NotificationReceiver, patterns: list[str], **choice: Any) -> Answer:
    """Print the stored notifications that match a PATTERN, and end.

    They are chosen by their own times, and come in the order of publishing. What has been evicted,
    or is at a node that cannot be reached, is a gap on standard error, and the exit code is 1.
    """
    return batches(receiver.history(patterns, **choice))
