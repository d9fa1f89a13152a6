"""The clock by which a cluster tells the age of a cursor.

It starts from the node's wall clock, advances with loop time, as the expiry of logs does, and jumps
forward to any peer that is ahead. So within a cluster it never runs slow, whatever the hosts' wall
clocks say. Nodes that share an `epoch` have readings that can be subtracted.
"""

from collections.abc import Callable

from nexusnotify.tasks import now
from nexusnotify.wire.messages import ClusterTime, journal_id

# Well above a clock's tick, or two nodes would push each other forward for ever.
_TOLERANCE_S = 0.1


class ClusterClock:
    def __init__(self, node_id: bytes, wall_time: float, on_change: Callable[[], None]) -> None:
        self.journal = journal_id(node_id)
        self._epoch = int.from_bytes(node_id[-7:])
        self._offset_s = wall_time - now()
        self._on_change = on_change
        # Since when nothing has been lost by all nodes stopping, and since when some have run.
        self._starts = [wall_time, wall_time]

    def carry_on(self, time: float, born: float, stopped_by: float) -> None:
        """A node with a disk has lost nothing by stopping, and so counts as having run on."""
        self._offset_s = max(self._offset_s, time - now())
        self._starts = [min(self._starts[0], born), max(stopped_by, now() + self._offset_s)]

    def read(self) -> ClusterTime:
        clock = now()
        born, running = self._starts
        return ClusterTime(self._epoch, clock + self._offset_s, clock, born, running=running)

    def heard(self, peer: ClusterTime) -> None:
        lead_s = peer.time - self.read().time
        is_led = lead_s > _TOLERANCE_S or (lead_s > -_TOLERANCE_S and peer.epoch > self._epoch)
        if is_led:
            self._epoch = peer.epoch
            self._offset_s += max(lead_s, 0.0)
            self._starts = [one + max(lead_s, 0.0) for one in self._starts]
        is_older, lag_s = False, -lead_s if lead_s < -_TOLERANCE_S else 0.0
        for at, theirs in enumerate((peer.born, peer.running)):
            if theirs + lag_s < self._starts[at] - _TOLERANCE_S:
                self._starts[at], is_older = theirs + lag_s, True
        if is_led or is_older:
            self._on_change()
