"""Makes one stream of what several copies of a task send, with nothing twice.

Each lane follows one copy for as long as that keeps it moving, since a copy that was started again
may have lost readings.
"""

from collections import deque
from dataclasses import dataclass, field

from nexusnotify.processing.times import MIN_TIME
from nexusnotify.query.flow.pieces import Piece

PATIENCE_S = 1.5
_MAX_WAITING = 500_000  # items of one lane, past which its copy counts as having stopped


@dataclass(slots=True)
class _Copy:
    rank: int  # how often the task had been placed before
    heard_s: float


@dataclass(slots=True)
class _Waiting:
    pieces: deque[tuple[float, Piece]] = field(default_factory=deque)
    size: int = 0


@dataclass(slots=True)
class _Lane:
    position: int
    moved_s: float
    followed: str | None = None
    floor: int = MIN_TIME  # how far the lane had got when that copy took over
    gone_s: float | None = None
    copies: dict[str, _Waiting] = field(default_factory=dict)


class Merger:
    """Times are in listening time. One that `joins` a stream under way misses nothing before.

    One that `is_replay` was started again of late, and may never have known the oldest sources.
    """

    def __init__(
        self, positions: dict[str, int], *, joins: bool = False, is_replay: bool = False
    ) -> None:
        self.now_s = 0.0
        self._lanes = {name: _Lane(position, 0) for name, position in positions.items()}
        self._copies: dict[str, _Copy] = {}
        self._unsettled: dict[str, None] = {}  # the lanes in which something waits
        self._joins = joins
        self.is_replay = is_replay

    @property
    def positions(self) -> dict[str, int]:
        return {name: lane.position for name, lane in self._lanes.items()}

    def hear(self, copy: str, rank: int) -> None:
        self._copies[copy] = _Copy(rank, self.now_s)

    def take(self, copy: str, piece: Piece) -> list[Piece]:
        lane = self._lanes.get(piece.lane)
        if lane is None:
            is_hearsay = self._copies[copy].rank and piece.until == MIN_TIME and not piece.name
            if is_hearsay and not self.is_replay:
                return []  # a new copy's old cursor lists a source that ended, and was forgotten
            lane = self._lanes[piece.lane] = _Lane(MIN_TIME, self.now_s)
        if self._joins and lane.position == MIN_TIME and piece.lane not in self._unsettled:
            lane.position = piece.after
        waiting = lane.copies.get(copy) or lane.copies.setdefault(copy, _Waiting())
        if copy == lane.followed:
            return self._accept(lane, piece)
        if piece.until > lane.position:
            waiting.pieces.append((self.now_s, piece))
            waiting.size += len(piece.items) + 1
            self._unsettled[piece.lane] = None
            is_whole = piece.after <= lane.position and not self._copies[copy].rank
            if (lane.followed is None and is_whole) or waiting.size > _MAX_WAITING:
                return self._follow(lane, copy)
        elif piece.is_gone and piece.until == lane.position and lane.gone_s is None:
            lane.gone_s = self.now_s
            return [self._standing(piece, lane, is_gone=True)]
        return [self._standing(piece, lane)] if lane.gone_s is None else []

    def overdue(self) -> list[Piece]:
        """What other copies have, of the lanes that their own copy has left standing."""
        taken: list[Piece] = []
        for name in list(self._unsettled):
            lane = self._lanes[name]
            firsts = self._first_waiting(lane)
            if not firsts:
                del self._unsettled[name]
                continue
            since_s = max(lane.moved_s, min(at for at, _ in firsts.values()))
            if self.now_s - since_s >= PATIENCE_S:
                merits = {
                    copy: (piece.after > lane.position, self._copies[copy].rank)
                    for copy, (_, piece) in firsts.items()
                }
                taken += self._follow(lane, min(merits, key=merits.__getitem__))
            elif lane.gone_s is None:
                taken.append(self._standing(next(iter(firsts.values()))[1], lane))
        return taken

    def orphans(self) -> list[Piece]:
        """Sources that only copies knew of which have gone. It needs copies that send beats."""
        lost, silent_s = [], self.now_s - 2 * PATIENCE_S
        for name, lane in self._lanes.items():
            is_open = lane.gone_s is None and lane.copies and name not in self._unsettled
            if is_open and all(self._copies[copy].heard_s < silent_s for copy in lane.copies):
                lane.gone_s, at = self.now_s, lane.position
                lost.append(Piece(name, at, at, missed=at, is_gone=True))
        return lost

    def forget(self, before_s: float) -> list[str]:
        """Drop the lanes that ended before any log now reaches, and return their names."""
        old = [
            name
            for name, lane in self._lanes.items()
            if lane.gone_s is not None and lane.gone_s < before_s and name not in self._unsettled
        ]
        for name in old:
            del self._lanes[name]
        return old

    def _first_waiting(self, lane: _Lane) -> dict[str, tuple[float, Piece]]:
        firsts = {}
        for copy, waiting in lane.copies.items():
            while waiting.pieces and self._is_covered(waiting.pieces[0][1], lane):
                waiting.size -= len(waiting.pieces.popleft()[1].items) + 1
            if waiting.pieces:
                firsts[copy] = waiting.pieces[0]
        return firsts

    @staticmethod
    def _is_covered(piece: Piece, lane: _Lane) -> bool:
        is_news = piece.is_gone and lane.gone_s is None
        return piece.until < lane.position or (piece.until == lane.position and not is_news)

    def _follow(self, lane: _Lane, copy: str) -> list[Piece]:
        self._first_waiting(lane)
        waiting, lane.copies[copy] = lane.copies[copy], _Waiting()
        lane.followed, lane.floor = copy, lane.position
        return [one for _, piece in waiting.pieces for one in self._accept(lane, piece)]

    def _accept(self, lane: _Lane, piece: Piece) -> list[Piece]:
        taken = []
        if piece.after > lane.position:  # its copy's log has turned over
            hole = Piece(piece.lane, lane.position, piece.after, missed=piece.after)
            taken.append(hole)
        elif piece.after < lane.floor:
            piece.after = lane.floor
            if piece.missed is not None and piece.missed <= lane.floor and not piece.is_gone:
                piece.missed = None
            piece = piece.keeping([i for i, at in enumerate(piece.positions) if at > lane.floor])
        if piece.until > lane.position:
            lane.position, lane.moved_s = piece.until, self.now_s
        lane.gone_s = self.now_s if piece.is_gone else None
        return [*taken, piece]

    @staticmethod
    def _standing(like: Piece, lane: _Lane, *, is_gone: bool = False) -> Piece:
        at, missed = lane.position, like.missed if is_gone else None
        return Piece(
            like.lane,
            at,
            at,
            name=like.name,
            missed=missed,
            is_gone=is_gone,
            is_cut_off=like.is_cut_off,
        )
