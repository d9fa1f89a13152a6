"""The results that a copy of an aggregating task has yet to send.

Only the senior copy sends. The others hold their latest results, which it may not have got to.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable

from nexusnotify.environment import current_environment
from nexusnotify.processing.times import MIN_TIME
from nexusnotify.query.flow.pieces import Piece
from nexusnotify.query.flow.results import LOST, Result
from nexusnotify.query.groups import Group
from nexusnotify.query.windows.base import ENOUGH
from nexusnotify.tasks import now

_TAKEOVER_S = 6.0  # beyond the heartbeat, from a node's death until its copy is replaced


class ResultOutbox:
    """Its owner keeps `is_senior` up to date. It holds up to `limit` results for `keep_s`."""

    def __init__(self, limit: int, keep_s: float) -> None:
        self.is_senior = False
        self._limit, self._keep_s = limit, keep_s
        self._lane = current_environment().rng.randbytes(6).hex()
        self._held: OrderedDict[tuple[str, Group, int, int], tuple[float, Result]] = OrderedDict()
        self._gaps: dict[str, float] = {}  # when there was last one of each reason
        self._sent: dict[str, int] = {}  # the position of each member's last piece
        self._position = self._added = 0
        self._junior_at: float | None = None
        self._is_adrift = False

    @property
    def has_backlog(self) -> bool:
        return self.is_senior and bool(self._held)

    def put(self, member: str, result: Result) -> None:
        name = member, result.group, result.end, result.tie
        self._held[name] = now(), result
        self._held.move_to_end(name)
        self._added += self.is_senior

    def put_gap(self, reason: str) -> None:
        self._gaps[reason] = now()

    def take(self, members: Iterable[str], heartbeat_s: float) -> list[Piece]:
        if not self.is_senior:
            self._junior_at = now()
            self._forget()
            return []
        # The senior copy then had the same input, and has reported what it lacked.
        old = -math.inf if self._junior_at is None else self._junior_at - heartbeat_s - _TAKEOVER_S
        results: dict[str, list[Result]] = {}
        # Enough that the backlog of a takeover shrinks, whatever else has closed.
        count, self._added = self._added + ENOUGH, 0
        for _ in range(min(len(self._held), count)):
            (member, *_), (at, result) = self._held.popitem(last=False)
            results.setdefault(member, []).append(
                result._replace(is_old=True) if at < old else result
            )
            if result.is_adrift and not self._is_adrift and self._junior_at is not None:
                self._is_adrift = True
                self.put_gap(LOST)
        gaps, self._gaps = [reason for reason, at in self._gaps.items() if at >= old], {}
        if not results and not gaps:
            return []
        self._sent = {member: self._sent.get(member, MIN_TIME) for member in members}
        self._position += 1
        pieces = []
        for member, after in self._sent.items():
            if (items := results.get(member, [])) or gaps:
                at = self._sent[member] = self._position
                positions = [at] * len(items)
                pieces.append(
                    Piece(self._lane, after, at, positions, items, gaps=gaps, member=member)
                )
        return pieces

    def _forget(self) -> None:
        held, expired = self._held, now() - self._keep_s
        while held and (len(held) > self._limit or next(iter(held.values()))[0] < expired):
            at = held.popitem(last=False)[1][0]
            if at >= expired:
                self._gaps[LOST] = max(at, self._gaps.get(LOST, at))
