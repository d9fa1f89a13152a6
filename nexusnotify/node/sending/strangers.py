"""Subscriptions that a source's audience does not list, behind nodes that have just vanished.

Their receivers are moving to other nodes. A new event that they may want holds the log for them.
"""

from collections.abc import Collection, Iterable

from nexusnotify.events import record_names
from nexusnotify.node.sending.downstream import Downstream
from nexusnotify.node.sending.home import HomeStream
from nexusnotify.tasks import now

# A source that moved lists whoever had its old events, but for those who subscribed at the last
# instant. These left the same node at the same time as it did, so they need only a moment.
_MOMENT_S = 0.6


class Strangers:
    def __init__(self, heartbeat_s: float) -> None:
        # If every node has restarted, nothing tells of the receivers until they have noticed.
        self._all_back_at = now() + heartbeat_s + 1
        self._watched: dict[str, float] = {}
        self._vanished: list[tuple[float, Downstream]] = []

    def note_watcher(self, names: Iterable[str], time: float) -> None:
        """A node that watches these names could not be reached."""
        for name in names:
            self._watched[name] = max(time, self._watched.get(name, time))

    def note_vanished(self, downstream: Downstream, time: float) -> None:
        if downstream.selectors:
            self._vanished.append((time, downstream))

    def hold(
        self, stream: HomeStream, events: Collection[str], position: int, *, listed: bool
    ) -> None:
        """`listed` says that the source's audience already covers these events."""
        names = record_names(events) if self._watched else []
        times = [self._watched[name] for name in names if name in self._watched]
        times += [at for at, one in self._vanished if one.had_unfed_interest(stream, events)]
        hold_s = min(stream.info.hold_s, _MOMENT_S) if listed else stream.info.hold_s
        deadlines = [time + hold_s for time in times]
        if stream.saw_outage and now() < self._all_back_at:
            deadlines.append(min(now() + hold_s, self._all_back_at))
        if deadlines:
            stream.await_strangers(position, max(deadlines))

    def forget(self, before: float) -> None:
        self._watched = {name: time for name, time in self._watched.items() if time >= before}
        self._vanished = [(time, one) for time, one in self._vanished if time >= before]
