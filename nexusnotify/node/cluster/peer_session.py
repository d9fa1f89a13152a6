"""One link to another node: what it asks of us, and the feeds that it sends."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from nexusnotify.tasks import now
from nexusnotify.transport.channel import Channel, Handlers, Session
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch
from nexusnotify_overlay.ports import Contact


class Consumer(Protocol):
    """Takes the feeds that a peer sends."""

    def feed_received(self, frame: m.Frame, batches: Sequence[Batch | None]) -> None: ...

    def message_received(self, message: m.Message) -> None: ...

    def link_closed(self) -> None: ...


class Service(Protocol):
    """Answers a peer, and feeds it."""

    @property
    def in_use(self) -> bool: ...

    def handlers(self) -> Handlers: ...

    def drained(self) -> None: ...

    def closed(self) -> None: ...


class PeerSession(Session):
    def __init__(
        self,
        channel: Channel,
        peer: Contact,
        service: Service,
        gone: Callable[["PeerSession"], None],
    ) -> None:
        self.channel = channel
        self.peer = peer
        self.service = service
        self.upstream: Consumer | None = None
        self.relayed: dict[int, Consumer] = {}  # the feeds that the peer relays to us
        self.used_at = now()
        self.served_at = -math.inf
        self.passing = False  # we opened it for a lookup, and it has carried nothing else
        self.open_questions = 0
        self._gone = gone

    @property
    def has_feeds(self) -> bool:
        return bool(self.upstream or self.relayed or self.service.in_use)

    def handlers(self) -> Handlers:
        served = {kind: partial(self._serve, one) for kind, one in self.service.handlers().items()}
        fed: Handlers = dict.fromkeys(
            (m.News, m.Covered, m.RequestAck, m.Route), self._feed_message
        )
        return {**served, **fed, m.Dismissed: self._dismissed}

    def feed_received(self, frame: m.Frame, batches: Sequence[Batch | None]) -> None:
        if consumer := self.relayed.get(frame.follow) if frame.follow else self.upstream:
            consumer.feed_received(frame, batches)

    def drained(self) -> None:
        self.service.drained()

    def closed(self) -> None:
        self.service.closed()
        if self.upstream:
            self.upstream.link_closed()
        for feed in list(self.relayed.values()):
            feed.link_closed()
        self._gone(self)

    def _serve(self, handler: Callable[[Any], Any], message: m.Message) -> Any:
        self.used_at = self.served_at = now()
        self.passing = False
        return handler(message)

    def _feed_message(self, message: m.Message) -> None:
        if self.upstream:  # else it was on its way when the last interest was withdrawn
            self.upstream.message_received(message)

    def _dismissed(self, message: m.Dismissed) -> None:
        if message.number in self.relayed:
            self.relayed[message.number].message_received(message)
