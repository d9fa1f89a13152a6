"""A node that closes leaves the logs of its ended, lost and vanished sources with a peer."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Iterator

from msgspec.structs import replace

from nexusnotify.errors import Closed, NexusNotifyError, ProtocolError
from nexusnotify.events import has_wildcard
from nexusnotify.limits import MIB, quoted
from nexusnotify.log.log import Mark
from nexusnotify.node.accounts import Account
from nexusnotify.node.cluster.peers import Peers
from nexusnotify.node.sources.source import LocalSource
from nexusnotify.node.sources.table import Sources
from nexusnotify.selectors.patterns import without
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch
from nexusnotify_overlay.ports import Contact, UnreachableError

_MOVE_WITHIN_S = 1.0
_WITHIN_S = 5.0
_PART_BYTES = MIB
_EVENTS_PER_PART = 500

# A program that has a node in it, and keeps no log, should not print a warning at every exit.
_log = logging.getLogger("nexusnotify.handover")
_log.addHandler(logging.NullHandler())


async def hand_over(
    sources: Sources, attached: list[LocalSource], peers: Peers, heirs: list[Contact]
) -> bool:
    """Return whether no log is left. Those that were `attached` get a moment to take their own."""
    deadline = now() + _MOVE_WITHIN_S
    for source in attached if heirs else ():
        while _is_owed(source) and not source.complete and await source.progress.wait(deadline):
            pass
    left = list(filter(_is_owed, sources.with_logs()))
    # Without its whole trail, a log would be read twice.
    able = [one for one in left if len(one.info.trail) < m.MAX_TRAIL]
    unable = [one for one in left if len(one.info.trail) >= m.MAX_TRAIL]
    if able and await _is_taken(able, sources.journal.id, peers, heirs):
        left = unable
    running = {one for one in attached if not one.complete}  # these have their own copies
    _report([one for one in left if one not in running and not sources.journal.store])
    return not left


async def _is_taken(
    sources: list[LocalSource], journal: int, peers: Peers, heirs: list[Contact]
) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_WITHIN_S):
            for heir in heirs:
                with contextlib.suppress(UnreachableError, NexusNotifyError):
                    for part in _remains_of(sources, journal):
                        await peers.ask(heir, part, type(None))
                    return True
    return False


def _report(dropped: list[LocalSource]) -> None:
    if counts := [one.log.head - one.log.floor.seq for one in dropped if one.log.oldest]:
        _log.warning(
            "no other node took the logs of sources that have gone, so they end with this node "
            "(sources: %s, retained notifications: %s); a subscriber that has yet to read them "
            "gets a gap (to keep them, have another node running when this one stops)",
            f"{len(counts):,}",
            f"{sum(counts):,}",
        )


def _is_owed(source: LocalSource) -> bool:
    is_last_copy = source.announced and not source.has_moved
    return bool(is_last_copy and source.log.head and source.shared(source.events))


def _remains_of(sources: list[LocalSource], journal: int) -> Iterator[m.HandOver]:
    parts: list[m.Remains] = []
    size_bytes = 0
    for source in sources:
        for part, part_bytes in _parts(source, journal):
            if parts and size_bytes + part_bytes > _PART_BYTES:
                yield m.HandOver(parts)
                parts, size_bytes = [], 0
            parts.append(part)
            size_bytes += part_bytes
    if parts:
        yield m.HandOver(parts)


def _parts(source: LocalSource, journal: int) -> Iterator[tuple[m.Remains, int]]:
    """It looks like a source that has moved, so those who have read it pass over the copy."""
    log, time = source.log, now()
    trail = (
        *source.info.trail,
        (journal, log.position_of(log.head) or source.first_position, log.head),
    )
    info = replace(source.info, trail=trail)
    gone_at = source.gone_at if source.complete else source.vanished_at
    blank = m.Remains(info, source.state, m.age_of(gone_at, time))
    evicted = [
        (name, one.seq, m.age_of(one.time, time))
        for name, one in log.evicted_after(0)
        if name not in source.local
    ]
    batches, floor = log.between(0, log.head), (log.floor.seq, m.age_of(log.floor.time, time))
    is_lost = source.state is m.State.LOST  # and so has none listed
    for listed in (True, False):
        kind = (one for one in source.events if (is_lost or one in source.listed) == listed)
        for events in m.chunks(source.shared(kind), _EVENTS_PER_PART):
            size_bytes = 300 + sum(len(one.encode()) for one in events)
            yield replace(blank, events=events, listed=listed), size_bytes
    for marks in m.chunks(evicted, _EVENTS_PER_PART):
        yield (
            replace(blank, evicted=marks, floor=floor),
            300 + sum(len(one[0].encode()) + 20 for one in marks),
        )
    for batch in filter(None, (without(source.local, one) for one in batches)):
        aged = bytes(batch.body), m.age_of(batch.time, now()), m.age_of(batch.born, now())
        yield replace(blank, batches=[aged]), 300 + batch.size
    yield replace(blank, is_last=True), 300


class Adoption:
    """The other side of it, for one link."""

    def __init__(self, sources: Sources, account: Account) -> None:
        self._sources, self._account = sources, account
        self._source: LocalSource | None = None

    def take(self, handover: m.HandOver) -> Awaitable[None]:
        journal = self._sources.journal
        if self._sources.is_closing or journal.trouble or journal.is_stand_in:
            raise Closed("this node takes no more")
        # First, because adopting a log drops the copy that was here.
        checked = [(part, _batches_of(part)) for part in handover.parts]
        for part, batches in checked:
            if not self._source or self._source.info.id != part.source.id:
                self._source = self._sources.adopt(part.source, self._account)
            if self._source:
                self._add(self._source, part, batches)
        return journal.synced()

    def _add(self, source: LocalSource, part: m.Remains, batches: list[Batch]) -> None:
        sources, log, time = self._sources, source.log, now()
        sources.add_events(source, part.events, listed=part.listed)
        for name, seq, age_s in part.evicted:
            log.note_evicted(name, Mark(seq, time - age_s))
        if part.floor[0] > log.head:
            sources.journal.skip(source, Mark(part.floor[0], time - part.floor[1]), {})
        for batch in batches:
            if batch.first <= log.head:
                raise ProtocolError("a log that is handed over is out of order")
            sources.journal.append(source, batch)
        if not part.is_last:
            return
        self._source = None
        if part.state is m.State.LIVE:  # it has the rest of its lease in which to turn up
            source.vanished_at = time - part.gone_s
            sources.announce(source, b"", ())
        else:
            sources.finish(source, part.state, time - part.gone_s)
            sources.conclude(source)


def _batches_of(part: m.Remains) -> list[Batch]:
    for event in part.events:
        if has_wildcard(event):
            raise ProtocolError(f"the event id {quoted(event)} has a wildcard")
    time = now()
    return [
        Batch.parse(body, m.latest(time - age_s, time), time - born_s)
        for body, age_s, born_s in part.batches
    ]
