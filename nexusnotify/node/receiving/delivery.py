"""A receiver's link, at the node."""

from collections.abc import Awaitable

from nexusnotify.errors import ProtocolError
from nexusnotify.node.accounts import Account
from nexusnotify.node.receiving.interest import LocalStream
from nexusnotify.node.receiving.subscriber import Subscriber
from nexusnotify.node.receiving.subscriptions import SubscriptionRegister
from nexusnotify.selectors.patterns import check_selector, weight
from nexusnotify.transport.channel import Channel, Handlers, Session
from nexusnotify.wire import messages as m

_MAX_LINGERING = 20


class ReceiverSession(Session):
    def __init__(
        self,
        channel: Channel,
        subscriptions: SubscriptionRegister,
        lease_s: float,
        account: Account,
    ) -> None:
        self._account = account
        self._charges: dict[int, int] = {}
        self._channel = channel
        self._subscriptions = subscriptions
        self._lease_s = lease_s
        self._subscribers: dict[int, Subscriber] = {}
        self._congested: dict[Subscriber, None] = {}
        self._on_congested = self._congested.setdefault

    def handlers(self) -> Handlers:
        return {
            m.Subscribe: self._subscribe,
            m.Unsubscribe: self._unsubscribe,
            m.Report: self._report,
            m.Forget: self._forget,
        }

    def drained(self) -> None:
        # Whoever fills the link again goes to the back of the line.
        while self._congested and not self._channel.link.congested:
            subscriber = next(iter(self._congested))
            del self._congested[subscriber]
            subscriber.pump()

    def closed(self) -> None:
        """What is still subscribed has vanished, and keeps its holds while it moves."""
        counts: dict[tuple[LocalStream, int], int] = {}
        positions: dict[tuple[LocalStream, int], int] = {}
        for subscriber in self._subscribers.values():
            for feed in subscriber.feeds.values():
                if feed.stream and subscriber.weight:
                    key = feed.stream, subscriber.receiver
                    counts[key] = counts.get(key, 0) + 1
                    if not feed.overrun:
                        position = feed.needs_after(feed.kept, feed.stream.log.head)
                        positions[key] = min(position, positions.get(key, position))
            subscriber.close()
        for key, position in positions.items():
            stream, receiver = key
            stream.expect(receiver, counts[key], position, self._channel.heard_at)
        for subscriber in self._subscribers.values():
            # Interests that linger are charged to nobody, so a token's holder may leave only a few.
            lingers = not self._account.grant or len(self._subscribers) <= _MAX_LINGERING
            self._subscriptions.remove(subscriber, self._channel.heard_at if lingers else None)
        self._subscribers.clear()
        self._account.give_back("subscriptions", sum(self._charges.values()))

    def _subscribe(self, request: m.Subscribe) -> Awaitable[None]:
        number = request.totals.subscription
        if number in self._subscribers or number == request.replaces != 0:
            raise ProtocolError(f"subscription {number} was made twice")
        for pattern in request.selector.patterns:
            self._account.check_subscribe(pattern)
        # What a subscription costs the node grows with its patterns, its filters and its cursor.
        charge = weight(request.selector) + len(request.places) // 100
        for _, selector in request.earlier:
            if selector.patterns != request.selector.patterns:
                raise ProtocolError("a subscription's patterns changed when it moved")
            check_selector(selector)
            charge += weight(selector) - len(selector.patterns)
        if self._account.grant:
            # A move needs no room for both, since the node itself ends the old one.
            self._account.take("subscriptions", charge - self._charges.get(request.replaces, 0))
            self._charges.pop(request.replaces, None)
            self._charges[number] = self._charges.get(number, 0) + charge
        delivered = self._subscriptions.delivered
        subscriber = self._subscribers[number] = self._subscriptions.add(
            request.selector,
            lambda interest: Subscriber(
                self._channel, request, interest, self._lease_s, self._on_congested, delivered
            ),
        )
        return self._established(subscriber, request.replaces)

    async def _established(self, subscriber: Subscriber, replaces: int) -> None:
        """Until then, the subscription that it replaces holds the sources."""
        await self._subscriptions.established(subscriber)
        subscriber.is_awaited = False
        if replaces:
            self._unsubscribe(m.Unsubscribe(replaces))

    def _unsubscribe(self, request: m.Unsubscribe) -> None:
        self._account.give_back("subscriptions", self._charges.pop(request.subscription, 0))
        subscriber = self._subscribers.pop(request.subscription, None)
        if subscriber:
            subscriber.close()
            self._congested.pop(subscriber, None)
            self._subscriptions.remove(subscriber)

    def _report(self, report: m.Report) -> None:
        if report.subscription in self._subscribers:
            self._subscribers[report.subscription].report(report)

    def _forget(self, forget: m.Forget) -> None:
        if forget.subscription in self._subscribers:
            self._subscribers[forget.subscription].forget(forget.sources)
