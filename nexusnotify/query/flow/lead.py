"""The end of a deployed query: merges the last tasks' rows, and publishes them as its event."""

import contextlib
import hashlib
from contextlib import AsyncExitStack
from dataclasses import dataclass

from nexusnotify.client.inner import open_intake
from nexusnotify.client.intake import TICK_S, Intake
from nexusnotify.client.subscription import Subscription
from nexusnotify.client.successor import Successor
from nexusnotify.errors import InvalidArgument, NexusNotifyError, Timeout
from nexusnotify.model import geometry_of, time_at
from nexusnotify.query.flow import post
from nexusnotify.query.flow.inputs import FromTasks
from nexusnotify.query.flow.journal import Journal, events_of
from nexusnotify.query.flow.merger import Merger
from nexusnotify.query.flow.pieces import Piece
from nexusnotify.query.flow.worker import Ground
from nexusnotify.query.rows import Row
from nexusnotify.tasks import log, now

_STALLED_AFTER_S = 10.0
_CLOSE_WITHIN_S = 1.0


@dataclass(frozen=True)
class Mandate:
    deployment: str
    seed: bytes
    event: str
    crs: str | None
    streams: tuple[str, ...]
    start: str
    term: int


class Lead:
    """Its owner keeps `term` and `has_deputy` up to date. A change of deputy is a new term."""

    def __init__(self, mandate: Mandate, journal: Journal, ground: Ground) -> None:
        self.journal = journal
        self.term, self.has_deputy = mandate.term, False
        self.owes_gap = False
        self.ends_source = False  # when it is cancelled, since nobody will carry that on
        self.has_ended_source = self.has_acted_alone = False
        self._mandate, self._ground = mandate, ground
        self._paired_term = -1
        self._pairing = AsyncExitStack()
        self._line: tuple[Successor, Subscription] | None = None
        self._serial = 0
        self._waiting_since: float | None = None
        self._ends_in_gap = False
        self._crs = mandate.crs  # as advertised

    @property
    def is_ready(self) -> bool:
        return self._paired_term == self.term

    @property
    def is_stalled(self) -> bool:
        """Its deputy does not answer."""
        since = self._waiting_since
        return since is not None and now() - since > _STALLED_AFTER_S

    async def run(self) -> None:
        mandate, journal = self._mandate, self.journal
        identity = hashlib.sha256(mandate.seed + b"%d" % journal.era).digest()
        tail = journal.tail()
        head = journal.head - len(tail)
        source = self._ground.new_source(identity, mandate.term, head, mandate.event)
        try:
            if mandate.crs:
                await source.advertise(mandate.event, crs=mandate.crs)
            await self._publish(source, tail)
            selector = post.selector_of(mandate.streams)
            subscription, intake = await open_intake(self._ground.receiver, selector, mandate.start)
            async with subscription, self._pairing:
                await self._work(source, intake)
                await subscription.receive()  # raises what ended it
        finally:
            if self.ends_source and source.head == journal.head:
                with contextlib.suppress(NexusNotifyError):
                    await source.close(_CLOSE_WITHIN_S)
                    self.has_ended_source = True
            await source.abandon()

    async def _work(self, source: Successor, intake: Intake) -> None:
        merger = Merger(self.journal.positions, joins=self._mandate.start != "retained")
        incoming = FromTasks(merger, "project", 0, self._ground.retention_s)
        while intake.open:
            await self._pair()
            intake.listen()
            pieces = incoming.take(intake)
            rows, known = self._rows_of(pieces), self.journal.positions
            moved = {one.lane: one.until for one in pieces if one.until != known.get(one.lane)}
            gone, incoming.forgotten = incoming.forgotten, []
            if rows or moved or gone:
                entry = self.journal.entry(rows, moved, gone)
                while not await self._is_kept(entry):
                    await self._pair()
                self.journal.apply(*entry)
                self.has_acted_alone |= bool(rows) and self._line is None
                await self._publish(source, rows)
            await intake.pause()

    def _rows_of(self, pieces: list[Piece]) -> list[Row | None]:
        rows: list[Row | None] = [None] * self.owes_gap
        self.owes_gap = False
        for piece in pieces:
            if piece.missed is not None and not self._ends_in_gap:
                rows.append(None)
                self._ends_in_gap = True
            rows += piece.items
            self._ends_in_gap &= not piece.items
        return rows

    async def _pair(self) -> None:
        while not self.is_ready:
            term = self.term
            await self._pairing.aclose()
            self._line, self._serial = None, 0
            if self.has_deputy:
                entries, kept = events_of(self._mandate.deployment, term)
                answers = await self._ground.receiver.subscribe(kept, start="retained", on_gap=id)
                self._pairing.push_async_callback(answers.unsubscribe)
                self._line = self._ground.new_source(None, 0, 0, entries), answers
                self._pairing.push_async_callback(self._line[0].abandon)
            self._paired_term = term if await self._is_kept(self.journal.snapshot(), term) else -1
            self.has_acted_alone &= not (self.is_ready and self._line)

    async def _is_kept(self, entry: object, term: int | None = None) -> bool:
        """False if the term ended first."""
        term = self._paired_term if term is None else term
        if self._line is None:
            return True
        source, answers = self._line
        await post.send(source, events_of(self._mandate.deployment, term)[0], (self._serial, entry))
        self._waiting_since = now()
        try:
            while term == self.term:
                with contextlib.suppress(Timeout):
                    if (await answers.receive(TICK_S)).data == self._serial:
                        self._serial += 1
                        return True
            return False
        finally:
            self._waiting_since = None

    async def _publish(self, source: Successor, rows: list[Row | None]) -> None:
        event = self._mandate.event
        for row in rows:
            if row is None:
                await source.skip()
                continue
            place = geometry_of(row.location) if type(row.location) is bytes else row.location
            if place is not None and row.crs != self._crs:
                await source.advertise(event, crs=row.crs)
                self._crs = row.crs
            try:
                time = time_at(row.time_us)
                await source.publish(event, row.data, key=row.key, time=time, location=place)
            except InvalidArgument as error:
                log.warning("a row of %s became a gap: %s", event, error)
                await source.skip()
