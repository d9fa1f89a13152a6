"""`nexusnotify latest`"""

from typing import Any

import click

from nexusnotify import Incomplete, NotificationReceiver
from nexusnotify.wire.messages import chunks
from nexusnotify_tools.cli.exporting import Answer, exporting

_BATCH = 1024


@click.command(
    "latest",
    epilog="""\b
Examples:
  nexusnotify latest 'bus/*'
  nexusnotify latest bus/position --key 5009 --json
  nexusnotify latest 'bus/*' --near -97.74,30.27,500m --geojson > near.geojson""",
)
@exporting
async def command(receiver: NotificationReceiver, patterns: list[str], **choice: Any) -> Answer:
    """Print the newest notification of each event and key that matches a PATTERN.

    The filters apply to that one, so a bus that has left an area is not in it. If a node that may
    have a value cannot be reached, the others are still printed, and the exit code is 1.
    """
    incomplete = None
    try:
        found = await receiver.latest(patterns, **choice)
    except Incomplete as error:
        found, incomplete = error.found, error
    for batch in chunks(found, _BATCH):
        yield list(batch)
    if incomplete:
        raise incomplete
