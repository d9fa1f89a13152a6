"""What this node does for another on one link."""

from collections.abc import Awaitable, Callable

from nexusnotify.errors import Closed, ProtocolError
from nexusnotify.node.inspection.listing import local_listing
from nexusnotify.node.receiving.relay import Relay
from nexusnotify.node.receiving.subscriptions import SubscriptionRegister
from nexusnotify.node.sending.downstream import Downstream
from nexusnotify.node.sending.sources import Sources
from nexusnotify.node.traffic import Traffic
from nexusnotify.selectors.patterns import check_selector
from nexusnotify.transport.channel import Channel, Handlers
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.metadata import Synced
from nexusnotify.wire.survey import Scene
from nexusnotify_overlay.ports import Contact, MalformedError
from nexusnotify_overlay.register import AdvertisementRegister


class PeerService:
    def __init__(
        self,
        channel: Channel,
        peer: Contact,
        register: AdvertisementRegister,
        sources: Sources,
        subscriptions: SubscriptionRegister,
        forwarded: Traffic,
        dial_back: Callable[[Contact], Awaitable[str]],
        scene: Callable[[m.Survey], Scene],
        fences: Callable[[m.ListFences], m.Fences],
        metadata: Callable[[m.Exchange], Synced],
    ) -> None:
        self._metadata = metadata
        self._fences = fences
        self._scene = scene
        self._dial_back = dial_back
        self._channel = channel
        self._peer = peer
        self._register = register
        self._sources = sources
        self._advertisements = sources.advertisements
        self._subscriptions = subscriptions
        self._downstream = Downstream(channel, peer, forwarded, lambda: len(register.peers()) + 1)
        self._relay = Relay(channel, forwarded)
        self._forwarded = forwarded

    @property
    def in_use(self) -> bool:
        return bool(self._downstream.selectors or self._relay.followers)

    def handlers(self) -> Handlers:
        return {
            m.Overlay: self._overlay,
            m.Announce: lambda news: self._subscriptions.announced(
                self._peer, news.names, news.values
            ),
            m.Want: self._want,
            m.Ack: self._downstream.acknowledge,
            m.Absent: self._downstream.absent,
            m.Overran: self._downstream.overran,
            m.Fetch: self._fetch,
            m.Rejoin: self._downstream.rejoin,
            m.Follow: self._follow,
            m.Unfollow: self._relay.unfollow,
            m.DialBack: lambda _: self._dial_back(self._peer),
            m.Survey: self._scene,
            m.ListFences: self._fences,
            m.Exchange: self._metadata,
            m.ListEvents: lambda query: local_listing(
                query, self._advertisements, self._register, remote=True
            ),
        }

    def drained(self) -> None:
        self._relay.drained()
        self._downstream.pump()

    def closed(self) -> None:
        self._advertisements.downstreams.pop(self._downstream, None)
        self._relay.closed()
        self._downstream.vanish()
        self._advertisements.strangers.note_vanished(self._downstream, self._channel.heard_at)

    def _overlay(self, request: m.Overlay) -> bytes:
        try:
            return self._register.handle(self._peer, request.payload)
        except MalformedError as error:
            raise ProtocolError(f"an overlay request is malformed: {error}") from None

    def _want(self, want: m.Want) -> None:
        downstream = self._downstream
        downstream.fanout = want.fanout
        downstream.drop_interests(want.drop)
        for number, selector in want.add:
            downstream.add_interest(number, selector)
        self._advertisements.match_remote(downstream, (number for number, _ in want.add))
        if downstream.selectors:
            self._advertisements.downstreams[downstream] = None
        else:
            self._advertisements.downstreams.pop(downstream, None)

    def _follow(self, follow: m.Follow) -> None:
        self._relay.follow(follow, self._subscriptions.mirror_of(follow.home, follow.source))

    async def _fetch(self, fetch: m.Fetch) -> m.Page:
        check_selector(fetch.selector)
        if fetch.source not in self._sources.streams:
            raise Closed(f"the log of source {fetch.source.hex()} is gone")
        page = await self._sources.streams[fetch.source].read(fetch, remote=True)
        for body, _, _ in page.batches:
            self._forwarded.add(Batch.parse(body))
        return page
