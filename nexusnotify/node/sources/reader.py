"""Reads of this node's journal, for those whom its live feeds do not serve."""

import asyncio
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from nexusnotify.delivery.interests import Interest
from nexusnotify.delivery.scanning import STEP_S, Route, Scan, Step, routed
from nexusnotify.delivery.view import is_later
from nexusnotify.log.journal import Entry
from nexusnotify.node.sources.journal import LocalJournal
from nexusnotify.node.sources.latest import latest_values
from nexusnotify.node.sources.models import Models
from nexusnotify.selectors.filters import Rows, is_costly
from nexusnotify.selectors.patterns import matching, wanted_rows
from nexusnotify.tasks import Signal, now
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch

_OVERRUN = "overrun: the source's buffer turned over before this was read"
_EXPIRED = "expired: the retention time was over before this was read"
_FORGOTTEN = "expired: sources have ended and their logs have gone before this was read"
_MOVED_ON = "expired: the subscription had moved too often since to say what it wanted then"
_CUT_SHORT = "lost: the source left its node before it had given all its latest values"
_MAX_NOTES = 2000
_ITEM_BYTES = 200
_TICKET_S = 60.0
_LONGEST_WAIT_S = 60.0
# How long a cursor may stay behind rows that were withheld, unless a source needs them settled.
_QUIET_S = 10.0
# A move's time passes through up to two clocks on its way here, and so does a batch's.
_MOVE_ERROR_S = 4 * m.MAX_TICK_S
# With no position to go by, early is as wrong as late. This much suits clocks of a millisecond.
_USUAL_MOVE_ERROR_S = 0.005

Patterns = Mapping[bytes, tuple[str, ...]]  # by group


class JournalReader:
    def __init__(self, journal: LocalJournal) -> None:
        self._journal = journal
        self._models: dict[int, Models] = {}
        self._tickets = itertools.count(1)
        self._waiting: dict[bytes, int] = {}

    async def read(self, request: m.Read, interests: Collection[Interest]) -> Scan:
        """For this node's own subscriptions. A shared read leaves the routing to them."""
        if request.selector:
            return await self.read_alone(request, remote=False)
        groups = {one.group: one.selector.patterns for one in interests}
        start, end, notes = self._begin(request, groups, remote=False)
        return Scan(start, end, itertools.chain(notes, self._unpassed(request, start, end)))

    def read_shared(self, request: m.Read, groups: Patterns, select: Route[None]) -> Scan:
        """For another node, which gets the rows that any of some interests want."""
        start, end, found = self._begin(request, groups, remote=True)
        size_bytes, step = 0, Step(len(request.interests))
        shared = map(self._shared, self._unpassed(request, start, end))
        for entry, rows in routed(shared, select):
            if step.ends_before(entry, is_full=size_bytes >= request.budget_bytes):
                end = entry.position - 1
                break
            part = entry.batch.take(rows.get(None, ())) if entry.batch and rows else None
            if (part and part.count) or self._concerns(entry, groups.values(), remote=True):
                found.append(
                    Entry(
                        entry.position, entry.time, entry.source, part, None if part else entry.note
                    )
                )
                size_bytes += _ITEM_BYTES + (part.size if part else 0)
        return Scan(start, end, found, passed=self._assumed(request, start, end))

    def _assumed(self, request: m.Read, start: int, end: int) -> dict[int, int]:
        """The positions in other journals by which a page may have left something out."""
        journal, assumed = self._journal, dict[int, int]()
        sources = {one.source: None for one in journal.entries.after(start, end) if one.source}
        sources.update((one.info, None) for one in journal.evicted_after(start))
        for other, at, seq in (step for one in sources for step in one.trail):
            if seq and request.passed.get(other, -1) >= at:
                assumed[other] = max(at, assumed.get(other, 0))
        return assumed

    async def read_alone(self, request: m.Read, *, remote: bool) -> Scan:
        assert request.selector
        models = self._models.pop(request.ticket, None)
        if models and models.expiry:
            models.expiry.cancel()
        if models and models.position != request.after:
            models.free()
        models = models or Models()
        try:
            read = self._read_latest if request.latest else self._read_until_news
            scan = await read(request, models, remote)
        except BaseException:
            models.free()
            raise
        if not models.thinners:
            return scan
        ticket, models.position = next(self._tickets), scan.end
        models.expiry = asyncio.get_running_loop().call_later(_TICKET_S, self._drop, ticket)
        self._models[ticket] = models
        return scan._replace(ticket=ticket)

    def hole_after(self, position: int, groups: Patterns) -> int:
        """The last position of which something is gone that another node wanted, or 0."""
        notes = self._gaps(position, groups, {}, remote=True)
        return max((one.position for one in notes), default=0)

    def stop(self) -> None:
        for ticket, models in list(self._models.items()):
            if models.expiry:
                models.expiry.cancel()
            self._drop(ticket)

    def _drop(self, ticket: int) -> None:
        self._models.pop(ticket).free()

    def _start(self, request: m.Read) -> int:
        if request.after is not None:
            return request.after
        return 0 if request.since is None else self._journal.locate(request.since)

    def _begin(
        self, request: m.Read, groups: Patterns, *, remote: bool
    ) -> tuple[int, int, list[Entry]]:
        """Where the page starts and may end, and the gaps, which come before any row."""
        start = self._start(request)
        end = max(start, min(request.until, self._journal.head))
        notes = sorted(
            self._gaps(start, groups, request.passed, remote=remote), key=lambda one: one.position
        )
        if not request.after:  # who has no position is judged by the age of their cursor
            notes = [one for one in notes if one.source]
        if len(notes) > _MAX_NOTES:
            end = min(end, notes[_MAX_NOTES - 1].position)
            notes = notes[:_MAX_NOTES]
        return start, end, notes

    def _gaps(
        self, after: int, groups: Patterns, passed: dict[int, int], *, remote: bool
    ) -> Iterator[Entry]:
        journal = self._journal
        for group, patterns in groups.items() if journal.forgotten.remembered else ():
            mark = journal.forgotten.last_evicted(patterns)
            if mark.position > after:
                note = m.Note(m.Kind.GAP, reason=_FORGOTTEN, groups=[m.Listing(group)])
                yield Entry(mark.position, mark.time, None, None, note)
        for source in journal.evicted_after(after):
            if max(source.log.floor.position, source.first_position) <= after:
                continue
            found: dict[tuple[int, float, int], list[m.Listing]] = {}
            had = source.info.passed_by(passed)
            for group, patterns in groups.items():
                mark = source.last_evicted(patterns, remote=remote)
                if mark.position > after and mark.seq > had:
                    events = list(matching(patterns, source.events)) if source.reaches else []
                    reach = source.reaches.until(mark.seq, events) if events else None
                    found.setdefault(mark, []).append(m.Listing(group, reach=reach))
            for (seq, time, position), listings in found.items():
                reason = _EXPIRED if seq <= source.expired_to else _OVERRUN
                note = m.Note(m.Kind.GAP, seq, source.log.passed_at(after), reason, listings)
                yield Entry(position, time, source.info, None, note)

    def _unpassed(self, request: m.Read, start: int, end: int) -> Iterator[Entry]:
        for entry in self._journal.entries.after(start, end):
            source, batch = entry.source, entry.batch
            if batch and source and source.trail and batch.last <= source.passed_by(request.passed):
                # It is still yielded, as nothing, since a page's time is judged entry by entry.
                yield Entry(entry.position, entry.time, None, None, m.Note(m.Kind.HOLE))
            else:
                yield entry

    def _shared(self, entry: Entry) -> Entry:
        batch = entry.batch and self._journal.shared(entry)
        if batch is entry.batch:
            return entry
        return Entry(entry.position, entry.time, entry.source, batch)

    def _concerns(self, entry: Entry, patterns: Iterable[tuple[str, ...]], *, remote: bool) -> bool:
        """Whether it is a note that a matching source has ended or is lost."""
        if entry.batch or not entry.source or not entry.note or entry.note.kind is m.Kind.HOLE:
            return False
        source = self._journal.records[entry.source.id]
        return not source.events or any(source.has_match(one, remote=remote) for one in patterns)

    async def _read_until_news(self, request: m.Read, models: Models, remote: bool) -> Scan:
        """One that waits is answered once there is something to send, or to acknowledge."""
        assert request.selector
        journal, group, after = self._journal, request.selector.group, self._start(request)
        deadline, withheld = now() + _LONGEST_WAIT_S, 0
        while True:
            scan = await self._read_rows(request, models, remote)
            withheld += scan.withheld
            if scan.end > after:
                deadline = min(deadline, now() + _QUIET_S)
            is_due = scan.end > after and (journal.pressed_until > after or not scan.at_head)
            is_due |= scan.at_head and bool(request.earlier)
            if scan.entries or is_due or not request.waits or now() >= deadline:
                entries = [*scan.entries, *models.notes(scan.end)]
                return scan._replace(start=after, entries=entries, withheld=withheld)
            request = replace(request, after=scan.end)
            signal = journal.changed.setdefault(group, Signal())
            self._waiting[group] = self._waiting.get(group, 0) + 1
            try:
                if not await signal.wait(deadline):
                    deadline = now()
            finally:
                self._waiting[group] -= 1
                if not self._waiting[group]:
                    del self._waiting[group], journal.changed[group]

    async def _read_rows(self, request: m.Read, models: Models, remote: bool) -> Scan:
        assert request.selector
        journal, patterns, group = self._journal, request.selector.patterns, request.selector.group
        start, end, found = self._begin(request, {group: patterns}, remote=remote)
        if request.roster:
            found[:0] = itertools.islice(self._roster(start, patterns, remote), 2 * _MAX_NOTES)
        size_bytes, withheld, time, step = 0, 0, now(), Step()
        in_slices = is_costly(request.selector)
        for thinner, _ in models.thinners.values():
            thinner.begin_page()
        for entry in self._unpassed(request, start, end):
            if step.ends_before(entry, is_full=size_bytes >= request.budget_bytes):
                end = entry.position - 1
                break
            if self._concerns(entry, [patterns], remote=remote) and entry.source:
                found += [*models.notes(entry.position), entry]
                models.free(entry.source.id)
                size_bytes += _ITEM_BYTES
            batch = entry.batch and (journal.shared(entry) if remote else entry.batch)
            if not batch or not entry.source:
                continue
            if request.since is not None and not is_later(batch.time, request.since, time):
                continue
            selector = _selector_at(request, entry.position, batch.time)
            if not selector.notifications:
                if wanted_rows(m.Selector(patterns), batch):
                    note = m.Note(
                        m.Kind.GAP, batch.last, batch.first - 1, _MOVED_ON, [m.Listing(group)]
                    )
                    found.append(Entry(entry.position, batch.time, entry.source, None, note))
                continue
            source = journal.records[entry.source.id]
            wanted = replace(selector, shard=None) if selector.tally else selector
            rows, has_yielded = await _wanted(wanted, batch, in_slices)
            part = models.thin(request, source, batch.take(rows))
            withheld += len(rows) - (part.count if part else 0)
            for one in _entries_for(selector, entry, part) if part else ():
                found.append(one)
                size_bytes += _ITEM_BYTES + (one.batch.size if one.batch else 0)
            if has_yielded:  # what follows may have been evicted meanwhile
                end = entry.position
                break
        return Scan(
            start, end, found, end >= journal.head and not journal.uploading, withheld=withheld
        )

    def _roster(self, start: int, patterns: tuple[str, ...], remote: bool) -> Iterator[Entry]:
        journal = self._journal
        sources = {one: None for one in journal.matching(patterns) if not one.complete}
        if start < journal.last_end:
            ended = reversed(journal.records.values())
            sources.update(
                (one, None) for one in ended if one.is_concluded and one.last_position > start
            )
        for source in sources:
            if source.announced and source.has_match(patterns, remote=remote):
                note = m.Note(m.Kind.PRESENT, source.log.passed_at(start))
                yield Entry(start, now(), source.info, None, note)

    async def _read_latest(self, request: m.Read, models: Models, remote: bool) -> Scan:
        assert request.latest and request.selector and request.since is not None
        start, (source_id, after) = self._start(request), request.latest
        source = self._journal.records.get(source_id)
        if source is None or not any(matching(request.selector.patterns, source.events)):
            return Scan(start, start, ())
        earliest = m.earliest_stamp(request.since, now())
        until = max(source.log.passed_at(start), source.log.seq_before(earliest))
        # A forgotten area would let every latest value through, so the present one judges those.
        wanted = (one for _, _, one in request.earlier[:1] if one.notifications)
        selector = next(wanted, request.selector)
        ask = m.Latest(request.selector, after, until, request.budget_bytes, remote)
        batch = await latest_values(source, ask)
        if batch is None:
            # It would be asked where it turns up, but that is too late once newer rows have come.
            is_cut = source.owes_latest and not source.channel and after < until < source.log.head
            note = m.Note(m.Kind.GAP, until, after, _CUT_SHORT, [m.Listing(selector.group)])
            return Scan(start, start, [Entry(start + 1, now(), source.info, None, note)] * is_cut)
        rows, _ = await _wanted(selector, batch, is_costly(selector))
        part = models.thin(request, source, batch.take(rows))
        found = [Entry(0, now(), source.info, part)] if part else []
        return Scan(start, start, found, latest_after=batch.last if batch.last < until else None)


def _entries_for(selector: m.Selector, entry: Entry, matching: Batch) -> Iterator[Entry]:
    part: Batch | None = matching
    if selector.tally:
        part = selector.shard and matching.take(
            wanted_rows(replace(selector, filter=None), matching)
        )
    if part and part.count:
        yield Entry(entry.position, entry.time, entry.source, part)
    if selector.tally:
        seqs = matching.seqs()
        note = m.Note(m.Kind.TALLY, seqs[-1], seqs[0] - 1)
        yield Entry(entry.position, entry.time, entry.source, None, note)


def _selector_at(request: m.Read, position: int, time: float) -> m.Selector:
    for until, last_position, selector in request.earlier:
        error_s = _MOVE_ERROR_S if last_position else _USUAL_MOVE_ERROR_S
        if position <= last_position or time < until - error_s:
            return selector
    assert request.selector
    return request.selector


async def _wanted(selector: m.Selector, batch: Batch, in_slices: bool) -> tuple[list[int], bool]:
    """The rows that are wanted, and whether the loop has turned meanwhile."""
    if selector.filter is None or not in_slices:
        return list(wanted_rows(selector, batch)), False
    rows, view = wanted_rows(replace(selector, filter=None), batch), Rows(batch)
    found: list[int] = []
    began, has_yielded = now(), False
    for part in m.chunks(rows, 8):
        found += view.passing(selector.filter, list(part))
        if now() > began + STEP_S / 2:
            await asyncio.sleep(0)
            began, has_yielded = now(), True
    return found, has_yielded
