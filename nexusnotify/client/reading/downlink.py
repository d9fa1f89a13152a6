"""A receiver's side of its link: feeds come in, and reports go out when they are due."""

from collections.abc import Callable, Mapping
from weakref import WeakValueDictionary

from nexusnotify.client.reading.age import LinkClock
from nexusnotify.client.reading.inbox import Convoy, Inbox
from nexusnotify.limits import ACK_DELAY_S, KIB
from nexusnotify.tasks import Later, Soon
from nexusnotify.transport.channel import Channel, Handlers, Session
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.hello import Welcome

_REPORT_AT_BYTES = 64 * KIB


class Downlink(Session):
    def __init__(
        self,
        channel: Channel,
        welcome: Welcome,
        inboxes: Mapping[int, Inbox],
        on_neighbours: Callable[[m.Neighbours], None],
        credit_bytes: int,
    ) -> None:
        self.channel = channel
        self.clock = LinkClock(welcome.retention_s)
        self._inboxes = inboxes
        self._on_neighbours = on_neighbours
        self._convoys: WeakValueDictionary[int, Convoy] = WeakValueDictionary()
        self._unreported: dict[Inbox, None] = {}
        self._report_soon = Soon(self._report)
        self._report_later = Later(self._report, ACK_DELAY_S)
        self._report_at_bytes = min(_REPORT_AT_BYTES, credit_bytes // 8)

    def handlers(self) -> Handlers:
        return {
            m.Status: self._status,
            m.Missed: self._missed,
            m.Terms: self._terms,
            m.Slow: self._slow,
            m.Joined: self._joined,
            m.Passed: self._passed,
            m.Hurry: lambda _: self._report_soon(),
            m.Neighbours: self._on_neighbours,
        }

    def batch_received(self, subscription: int, source: bytes, number: int, batch: Batch) -> None:
        inbox = self._inboxes.get(subscription)
        if inbox and inbox.open:
            inbox.add_batch(source, number, batch)

    def progressed(self, inbox: Inbox) -> None:
        self._unreported[inbox] = None
        # Reporting a trickle at once would cost more than delivering it does.
        if inbox.saved is None and inbox.unreturned_bytes < self._report_at_bytes:
            self._report_later()
        else:
            self._report_soon()

    def closed(self) -> None:
        self._report_later.cancel()

    def _report(self) -> None:
        inboxes, self._unreported = self._unreported, {}
        for inbox in inboxes:
            self.channel.send(inbox.report())

    def _inbox(self, subscription: int) -> Inbox | None:
        """One that has ended stays at the node until its last callback has returned."""
        inbox = self._inboxes.get(subscription)
        return inbox if inbox and inbox.open else None

    def _missed(self, missed: m.Missed) -> None:
        if inbox := self._inbox(missed.subscription):
            inbox.add_gap(missed)

    def _joined(self, joined: m.Joined) -> None:
        if inbox := self._inbox(joined.subscription):
            convoy = self._convoys.setdefault(joined.convoy, Convoy()) if joined.convoy else None
            inbox.join_convoy(joined.source, convoy)

    def _passed(self, passed: m.Passed) -> None:
        if convoy := self._convoys.get(passed.convoy):
            convoy.position = passed.position

    def _slow(self, slow: m.Slow) -> None:
        if inbox := self._inbox(slow.subscription):
            inbox.slow_s = slow.slow_s

    def _terms(self, terms: m.Terms) -> None:
        if inbox := self._inbox(terms.to):
            inbox.add_terms(terms)

    def _status(self, status: m.Status) -> None:
        if inbox := self._inbox(status.subscription):
            inbox.add_status(status)
            if status.state is not m.State.LIVE:
                for part in m.chunks(inbox.prune(self.clock.retention_s)):
                    self.channel.send(m.Forget(inbox.number, part))
