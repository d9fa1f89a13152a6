"""Who holds a source's log although they have no feed on it: the absent, and those on their way."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nexusnotify.wire.messages import Audience

_REMEMBERED = 256


@dataclass(eq=False)
class Hold:
    """Keeps the log after `position` for nodes that are yet to attach."""

    position: int
    deadline: float
    reachable: bool = True


class _Absence(NamedTuple):
    subscriptions: int
    position: int
    deadline: float


class Settlement:
    """A receiver that vanished holds the log until it is back, at any node, or time runs out.

    The source is told its audience, so that it can claim the same for all of them at a new node.
    """

    def __init__(self) -> None:
        self.holds: dict[Hold, None] = {}
        self._present: Audience = {}
        self._absent: dict[int, _Absence] = {}
        self._changed: dict[int, None] = {}
        self._vanished_at: dict[int, tuple[int, float]] = {}

    @property
    def subscriptions(self) -> int:
        return sum(self._present.values())

    @property
    def absent(self) -> int:
        return len(self._absent)

    def stuck_s(self, receiver: int, position: int, now: float) -> float:
        """Note that a receiver has vanished here, and return how long ago it first did."""
        last_position, since = self._vanished_at.pop(receiver, (-2, now))
        if position > last_position:
            last_position, since = position, now
        self._vanished_at[receiver] = last_position, since
        if len(self._vanished_at) > _REMEMBERED:
            del self._vanished_at[next(iter(self._vanished_at))]
        return now - since

    def count(self, receiver: int, change: int) -> None:
        if not change:
            return
        total = self._present[receiver] = self._present.get(receiver, 0) + change
        if not total:
            del self._present[receiver]
        self._changed[receiver] = None

    def expect(self, receiver: int, subscriptions: int, position: int, deadline: float) -> None:
        earlier = self._absent.get(receiver)
        if earlier:
            subscriptions = max(subscriptions, earlier.subscriptions)
            position = min(position, earlier.position)
            deadline = max(deadline, earlier.deadline)
        self._absent[receiver] = _Absence(subscriptions, position, deadline)
        self._changed[receiver] = None

    def hold(self, position: int, deadline: float, *, reachable: bool = True) -> Hold:
        hold = Hold(position, deadline, reachable)
        self.holds[hold] = None
        return hold

    def expire(self, now: float) -> float | None:
        """Let go of what is over, and return when to look again."""
        if not self.holds and not self._absent:
            return None
        self.holds = {hold: None for hold in self.holds if hold.deadline > now}
        for receiver, absence in list(self._absent.items()):
            if absence.deadline <= now or self._present.get(receiver, 0) >= absence.subscriptions:
                del self._absent[receiver]
                self._changed[receiver] = None
        return min((one.deadline for one in self._all()), default=None)

    def held(self, position: int) -> int:
        """`position`, or the lowest one that somebody without a feed still needs."""
        if not self.holds and not self._absent:
            return position
        return min(position, *(one.position for one in self._all()))

    def awaited(self, position: int) -> int:
        """The same, but only for those whom a flush waits for."""
        return min([position, *(hold.position for hold in self.holds if hold.reachable)])

    def changes(self) -> Audience:
        """The new counts of the receivers whose count has changed since the last call."""
        changed, self._changed = self._changed, {}
        return {receiver: self._expected(receiver) for receiver in changed}

    def time_left(self, receivers: Iterable[int], now: float) -> dict[int, float]:
        """For those of the receivers who are absent."""
        absent = self._absent
        return {one: max(0.0, absent[one].deadline - now) for one in receivers if one in absent}

    def report_all(self) -> None:
        self._changed = dict.fromkeys([*self._present, *self._absent])

    def _expected(self, receiver: int) -> int:
        absence = self._absent.get(receiver)
        return max(self._present.get(receiver, 0), absence.subscriptions if absence else 0)

    def _all(self) -> list[Hold | _Absence]:
        return [*self.holds, *self._absent.values()]
