"""The table of who holds a source's log without reading it: the absent, and those on their way."""

import enum
from collections.abc import Hashable
from dataclasses import dataclass

from nexusnotify.wire.messages import Audience

_REMEMBERED = 256


class Reason(enum.Enum):
    ANNOUNCING = "the watchers of a new event have yet to ask for it"
    UNREACHABLE = "a node that may want it cannot be reached"
    ABSENT = "a receiver has vanished, and may be on its way to another node"
    MOVING = "a receiver's node has gone, so it is on its way to another"


@dataclass(slots=True)
class Hold:
    """It keeps the numbers after `seq`. That of a receiver ends once `count` of it are back."""

    seq: int
    deadline: float
    reason: Reason
    count: int = 0


class Holds:
    """The source is told its audience, so that it can claim a hold for each at its next node."""

    def __init__(self) -> None:
        self.by_owner: dict[Hashable, Hold] = {}
        self._present: Audience = {}
        self._changed: dict[int, None] = {}
        self._vanished_at: dict[int, tuple[int, float]] = {}

    @property
    def subscriptions(self) -> int:
        return sum(self._present.values())

    @property
    def knows_audience(self) -> bool:
        return all(isinstance(owner, int) for owner in self.by_owner)

    def add(
        self, owner: Hashable, seq: int, deadline: float, reason: Reason, count: int = 0
    ) -> None:
        hold = self.by_owner.setdefault(owner, Hold(seq, deadline, reason))
        hold.seq, hold.deadline = min(hold.seq, seq), max(hold.deadline, deadline)
        hold.count = max(hold.count, count)
        if isinstance(owner, int):
            self._changed[owner] = None

    def count(self, receiver: int, change: int) -> None:
        """A receiver has more or fewer subscriptions that follow the source."""
        if change:
            if total := self._present.pop(receiver, 0) + change:
                self._present[receiver] = total
            self._changed[receiver] = None

    def stuck_s(self, receiver: int, seq: int, now: float) -> float:
        """Note that a receiver has vanished here, and return how long ago it first did."""
        last_seq, since = self._vanished_at.pop(receiver, (-1, now))
        if seq > last_seq:
            last_seq, since = seq, now
        self._vanished_at[receiver] = last_seq, since
        if len(self._vanished_at) > _REMEMBERED:
            del self._vanished_at[next(iter(self._vanished_at))]
        return now - since

    def expire(self, now: float) -> float | None:
        """Let go of what is over, and return when to look again."""
        if not self.by_owner:
            return None
        for owner, hold in list(self.by_owner.items()):
            is_back = isinstance(owner, int) and self._present.get(owner, 0) >= hold.count
            if hold.deadline <= now or is_back:
                del self.by_owner[owner]
                if isinstance(owner, int):
                    self._changed[owner] = None
        return min((one.deadline for one in self.by_owner.values()), default=None)

    def held(self, seq: int, *reasons: Reason) -> int:
        """`seq`, or the lowest number that is held, for these reasons or for any."""
        for hold in self.by_owner.values():
            if hold.seq < seq and (not reasons or hold.reason in reasons):
                seq = hold.seq
        return seq

    def changes(self, now: float) -> tuple[Audience, dict[int, float]]:
        """The counts that have changed since the last call, and the time left to the absent."""
        changed, self._changed = self._changed, {}
        counts = {one: self._present.get(one, 0) for one in changed}
        absent = {one: self.by_owner[one] for one in changed if one in self.by_owner}
        counts.update((one, max(counts[one], hold.count)) for one, hold in absent.items())
        return counts, {one: max(0.0, hold.deadline - now) for one, hold in absent.items()}

    def report_all(self) -> None:
        absent = [one for one in self.by_owner if isinstance(one, int)]
        self._changed = dict.fromkeys([*self._present, *absent])
