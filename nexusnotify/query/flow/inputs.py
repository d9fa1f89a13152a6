"""Where a task's pieces come from: the sources themselves, or the tasks before it."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from nexusnotify.client.intake import Intake
from nexusnotify.model import Notification
from nexusnotify.processing.splitter import SourceSplitter, SourceUpdate
from nexusnotify.processing.times import MIN_TIME
from nexusnotify.query.aggregation import sample_of
from nexusnotify.query.flow.merger import PATIENCE_S, Merger
from nexusnotify.query.flow.messaging import Assembler
from nexusnotify.query.flow.pieces import Piece, from_data
from nexusnotify.query.plan import Plan

UNSEEN = ""  # the lane of sources that may have come and gone before the logs begin

_READINGS = 1024
_MESSAGES = 16


class Input(ABC):
    """`now_s` stands still, and `spell` changes, while there may be sources that it cannot hear."""

    now_s = 0.0
    spell = 0
    is_whole = True  # what it has given tells of every source that there is

    @abstractmethod
    def take(self, intake: Intake) -> list[Piece]: ...


class FromSources(Input):
    def __init__(self, *, is_scoped: bool, fragment: tuple[int, int] | None) -> None:
        self._splitter = SourceSplitter()
        self._positions: dict[str, int] = {}
        self._is_scoped = is_scoped
        self._fragment = fragment

    def take(self, intake: Intake) -> list[Piece]:
        batch, gap = intake.next_batch(_READINGS)
        updates = self._splitter.step(batch, gap, intake)
        self.now_s, self.spell = intake.listened_s, intake.spell
        self.is_whole = self._splitter.has_reviewed
        return [self._piece(one) for one in updates if self._is_ours(one)]

    def _is_ours(self, update: SourceUpdate) -> bool:
        """The cursor also lists sources at other nodes, which never make themselves known here."""
        is_known = update.name or update.readings or update.source in self._positions
        return not self._is_scoped or bool(is_known) or update.source == UNSEEN

    def _piece(self, update: SourceUpdate) -> Piece:
        after = self._positions.get(update.source, MIN_TIME)
        piece = Piece(update.source, after, after, name=update.name, is_gone=update.is_gone)
        piece.is_cut_off, piece.times = update.is_cut_off, sample_of(update.readings)
        if update.readings:
            piece.until, piece.items = update.readings[-1].seq, self._share(update.readings)
            piece.positions = [one.seq for one in piece.items]
        elif update.gap:
            piece.until = piece.missed = after if update.gap.last is None else update.gap.last
            piece.is_gone = update.gap.last is None and update.source != UNSEEN
        self._positions[update.source] = piece.until
        if update.is_gone:
            self._forget_some()
        return piece

    def _share(self, readings: Sequence[Notification]) -> Sequence[Notification]:
        if self._fragment is None:
            return readings
        index, count = self._fragment
        texts = (one.event if one.key is None else one.key for one in readings)
        shares = (zlib.crc32(text.encode()) % count for text in texts)
        return [one for one, share in zip(readings, shares, strict=True) if share == index]

    def _forget_some(self) -> None:
        """A source that returns after that is taken up from the start, and duplicates dropped."""
        if len(self._positions) > 2 * len(self._splitter.known) + 10_000:
            self._positions = {
                s: at for s, at in self._positions.items() if s in self._splitter.known
            }


class FromTasks(Input):
    """`shares` is into how many parts the sources are divided, if the tasks before send beats."""

    def __init__(
        self,
        merger: Merger,
        plan: Plan,
        last_operator: str,
        shares: int,
        retention_s: float,
        reach_s: Callable[[], float],
    ) -> None:
        self.merger = merger
        self.forgotten: list[str] = []
        self.is_whole = not shares
        self._decode = partial(
            from_data, last_operator=last_operator, is_windowed=bool(plan.window)
        )
        self._retention_s, self._reach_s = retention_s, reach_s
        self._assembler = Assembler()
        self._heard_s = [-PATIENCE_S] * shares
        self._intake_spell = 0
        self._whole_since_s = self._tidied_s = 0.0
        self._has_heard = False

    def take(self, intake: Intake) -> list[Piece]:
        merger, pieces = self.merger, []
        passed_s, merger.now_s = intake.listened_s - merger.now_s, intake.listened_s
        merger.is_replay &= merger.now_s < self._retention_s
        for one in intake.next_batch(_MESSAGES)[0]:  # a gap shows in the positions
            if not self._has_heard and one.seq > 1 and self._heard_s:
                pieces.append(Piece(UNSEEN, missed=MIN_TIME))
            self._has_heard = True
            if message := self._assembler.take(one):
                pieces += self._read(one.source, *message)
        pieces += merger.overdue()
        was_whole = self.is_whole and intake.spell == self._intake_spell
        self._intake_spell = intake.spell
        self.is_whole = all(merger.now_s - at < PATIENCE_S for at in self._heard_s)
        if self.is_whole and was_whole:
            self.now_s += passed_s
        else:
            self.spell, self._whole_since_s = self.spell + 1, merger.now_s
        if merger.now_s - self._tidied_s >= 1 and not intake.has_queue:
            self._tidied_s = merger.now_s
            self.forgotten = merger.forget(merger.now_s - self._reach_s() - self._retention_s)
            if self._heard_s and merger.now_s - self._whole_since_s >= 2 * PATIENCE_S:
                pieces += merger.orphans()
        return pieces

    def _read(
        self, copy: str, rank: int, shares: list[int], sent: list[list[object]]
    ) -> list[Piece]:
        self.merger.hear(copy, rank)
        for share in shares if self._heard_s else ():
            self._heard_s[share] = self.merger.now_s
        taken = []
        for piece in map(self._decode, sent):
            # That lane never moves, so the merger would take its gaps for repeats.
            is_unseen = piece.lane.rpartition("/")[2] == UNSEEN
            if is_unseen and (not rank or (self._heard_s and self.merger.is_replay)):
                taken.append(piece)  # this task has not heard of those sources either
            else:
                taken += self.merger.take(copy, piece)
        return taken
