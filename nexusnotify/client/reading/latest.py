"""Gathers the latest values from every journal that may have some."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from nexusnotify.client.connection import Connection
from nexusnotify.client.reading.unpacking import UNITS, Read, decoded
from nexusnotify.errors import Incomplete, InvalidUnits, NodeUnreachable
from nexusnotify.log.latest_table import is_newer
from nexusnotify.model import Gap, Notification
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m
from nexusnotify.wire.places import Units
from nexusnotify.wire.value_batches import batches_of

_CAUSES = 3
_ROWS_PER_TURN = 1000
_ATTEMPTS = 2  # the second finds a node's stand-in, or the sources that it had


@dataclass
class Snapshot:
    """The values are as of the journals' `heads`. They were `born` by this loop's clock."""

    values: dict[tuple[str, str | None], tuple[int, m.Value]] = field(default_factory=dict)
    heads: dict[int, int] = field(default_factory=dict)
    sources: list[tuple[m.SourceInfo, int]] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    has_failed: bool = False


async def latest_notifications(
    connection: Connection, lookup: m.Lookup, units: Units, read: Read | None
) -> list[Notification]:
    snapshot, found, gaps = await take_snapshot(connection, lookup), list[Notification](), []
    pause_at = _ROWS_PER_TURN
    for source, batch in batches_of([one for _, one in snapshot.values.values()], 0):
        for part in decoded(source, batch, units, read):
            if isinstance(part, Gap):
                gaps.append(part)
            else:
                found += part
        if len(found) >= pause_at:  # a gateway runs on its node's loop
            pause_at = len(found) + _ROWS_PER_TURN
            await asyncio.sleep(0)
    for gap in gaps:
        if gap.reason.startswith(UNITS):
            raise InvalidUnits(f"source {gap.source_name}: {gap.reason.removeprefix(UNITS)}")
    found.sort(key=lambda one: (one.event, one.key is not None, one.key))
    if reasons := list(dict.fromkeys([*snapshot.doubts, *(one.reason for one in gaps)])):
        causes = "; ".join(one.partition(": ")[2] for one in reasons[:_CAUSES])
        raise Incomplete(
            f"the {len(found):,} latest values that were found may not be all, or not the latest: "
            f"{causes} (they are in this error's `found`)",
            found,
        )
    return found


async def take_snapshot(connection: Connection, lookup: m.Lookup) -> Snapshot:
    for _ in range(_ATTEMPTS):
        located = await connection.ask(m.Locate(lookup.selector), m.Located, connection.timeout_s)
        snapshot, journals = Snapshot(doubts=list(located.doubts)), located.journals
        await _from_each([_gather(connection, lookup, one, snapshot) for one in journals], snapshot)
        if len(journals) > 1 and not snapshot.has_failed:
            # Another may have a later one, which does not match or has expired.
            checks = [_drop_outdated(connection, lookup, one, snapshot) for one in journals]
            await _from_each(checks, snapshot)
        if not snapshot.has_failed:
            break
    return snapshot


async def _from_each(calls: list[Coroutine[Any, Any, None]], snapshot: Snapshot) -> None:
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, NodeUnreachable):
            snapshot.doubts.append(f"lost: {outcome}"[:200])
            snapshot.has_failed = True
        elif outcome:
            raise outcome


async def _ask(connection: Connection, journal: int, lookup: m.Lookup) -> m.Values:
    page = await connection.ask(m.Recall(journal, lookup), m.Values, connection.timeout_s)
    offset_s = page.clock - now()
    for one in page.values:
        one.born -= offset_s
    return page


async def _gather(connection: Connection, lookup: m.Lookup, journal: int, found: Snapshot) -> None:
    while True:
        page = await _ask(connection, journal, lookup)
        for one in page.values:
            other = found.values.get((one.event, one.key))
            if other is None or is_newer(one, other[1]):
                found.values[one.event, one.key] = journal, one
        found.sources += page.sources
        found.doubts += [page.doubt] if page.doubt else []
        if not page.ticket:
            found.heads[journal] = page.head
            return
        lookup = replace(lookup, ticket=page.ticket)


async def _drop_outdated(
    connection: Connection, lookup: m.Lookup, journal: int, found: Snapshot
) -> None:
    others = [name for name, (at, _) in found.values.items() if at != journal]
    for names in m.chunks(others, m.NAMES_PER_LOOKUP):
        for one in (await _ask(connection, journal, replace(lookup, names=names))).values:
            ours = found.values.get((one.event, one.key))
            if ours and one.position <= found.heads[journal] and is_newer(one, ours[1]):
                del found.values[one.event, one.key]
