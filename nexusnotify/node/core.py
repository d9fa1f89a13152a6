"""The parts of a running node, wired together."""

import asyncio
from functools import partial
from itertools import zip_longest

from nexusnotify.delivery.interests import InterestIndex
from nexusnotify.delivery.traffic import Traffic
from nexusnotify.delivery.tree import Tree
from nexusnotify.environment import Environment
from nexusnotify.node.acceptor import Acceptor, Client, Host
from nexusnotify.node.accounts import Accounts
from nexusnotify.node.budget import Budget
from nexusnotify.node.cluster.finding import Finder
from nexusnotify.node.cluster.metadata import MetadataService
from nexusnotify.node.cluster.peers import Peers
from nexusnotify.node.cluster_clock import ClusterClock
from nexusnotify.node.departures import Departures
from nexusnotify.node.inspection.fences import cluster_fences, own_fences
from nexusnotify.node.inspection.listing import InspectorSession
from nexusnotify.node.inspection.scene import scene_of
from nexusnotify.node.inspection.status import describe
from nexusnotify.node.inspection.surveyor import Surveyor
from nexusnotify.node.parts import Parts
from nexusnotify.node.peer_service import PeerService
from nexusnotify.node.sources.advertisements import Advertisements
from nexusnotify.node.sources.downstream import Downstream
from nexusnotify.node.sources.handover import Adoption, hand_over
from nexusnotify.node.sources.ingest import SourceSession
from nexusnotify.node.sources.journal import LocalJournal
from nexusnotify.node.sources.reader import JournalReader
from nexusnotify.node.sources.source import LocalSource
from nexusnotify.node.sources.table import Sources
from nexusnotify.node.subscriptions.relay import Relay
from nexusnotify.node.subscriptions.session import ReceiverSession
from nexusnotify.node.subscriptions.table import SubscriptionRegister
from nexusnotify.security.credentials import Credentials
from nexusnotify.settings import NodeSettings
from nexusnotify.tasks import Soon, now
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify_overlay.ports import Contact
from nexusnotify_overlay.register import AdvertisementRegister

_NEIGHBOURS = 16
_MAX_NEIGHBOUR_URLS = 256
_LOOK_AT_INTERFACES_S = 0.9
_CLOCK_READINGS_PER_RETENTION = 20


class Core(Parts):
    def __init__(
        self, node_id: bytes, settings: NodeSettings, environment: Environment, acceptor: Acceptor
    ) -> None:
        me = Contact(node_id, acceptor.urls)
        self.settings = settings
        self.acceptor = acceptor
        self.started_at = self._looked_at = self._told_time_at = now()
        self._clock = ClusterClock(node_id, environment.wall_time(), self._tell_time)
        self._departures = Departures(self._clock, settings.retention, self._tell_departure)
        self.journal = LocalJournal(node_id, InterestIndex(), settings.retention)
        self._reader = JournalReader(self.journal)
        self.journal.reader = self._reader.read
        self.tree = Tree(settings.max_fanout)
        self.budget = Budget(settings.memory_bytes)
        self.forwarded = Traffic()
        self._accounts = Accounts(self.budget)
        self._credentials = Credentials.of_secret(settings.secret)
        self.peers = Peers(
            me, settings, environment, self._credentials, self._service, self._seen, self._lost
        )
        self.register = AdvertisementRegister(
            me,
            self.peers,
            seeds=settings.join,
            rng=environment.rng,
            lease_s=settings.lease,
            on_owners=lambda name: self.subscriptions.owners_changed(name),
        )
        self.peers.on_refused = self._departures.refused
        self.advertisements = Advertisements(
            self.journal, self.register, self.peers, settings.heartbeat
        )
        self.advertisements.on_new_prefix = self._tell_peers_time
        self.sources = Sources(self.journal, self.advertisements, self.budget, settings)
        self.subscriptions = SubscriptionRegister(
            self.journal, self.register, self.peers, self.budget, settings, environment.rng
        )
        self.metadata = MetadataService(self.register, self.peers, settings.heartbeat)
        self._has_handed_over = False
        self._neighbours: list[str] = []
        # Until it has joined, the node would tell a source that nobody watches its events.
        self._waiting: list[tuple[Channel, Client]] | None = []
        self._tell_neighbours_soon = Soon(self._tell_neighbours)
        self._tick()
        self._finder = Finder(settings, environment, self.peers, self.register)
        acceptor.open(Host(lambda: self.me, self._accounts, self._admit))

    async def join(self) -> None:
        await self._finder.start(
            self._credentials, lambda: len(self._clients()), self.acceptor.exposed
        )
        began = now()
        await self.register.start()
        if not (self.settings.join and self.register.peers()):
            await self._finder.first_search(began)
        self.metadata.joined()
        waiting, self._waiting = self._waiting, None
        for channel, client in waiting or ():
            if channel.open:
                self._admit(channel, client)

    async def close(self) -> None:
        """Clients go first, so that their holds are passed on while other nodes are linked."""
        self.sources.is_closing = True
        try:
            await self.acceptor.drain()
            self.acceptor.shut()
            self.subscriptions.leave()
            self._tell_neighbours()
            attached = [one for one in self.sources.with_logs() if one.channel]
            await _close_all(self._clients())
            await self._hand_over(attached)
            await self.metadata.hand_over()
            await self.register.close()
            await _close_all([session.channel for session in self.peers.sessions])
        finally:
            await self.abort()

    async def abort(self) -> None:
        """Stop as a crash would: nothing more is sent."""
        self.acceptor.shut()
        self._timer.cancel()
        self._tell_neighbours_soon.cancel()
        self.register.abort()
        channels = [*self.acceptor.clients, *(session.channel for session in self.peers.sessions)]
        for channel in channels:
            channel.abort("the node stopped")
        owners = [self.peers.stop(), self.advertisements.stop(), self.subscriptions.stop()]
        owners.append(self.metadata.stop())
        for channel in channels:
            await channel.wait_closed()
        await self._finder.stop()
        for tasks in owners:
            await tasks.stop()
        self.sources.stop()
        self.tree.stop()
        self._reader.stop()
        await self.acceptor.wait_closed()

    def _admit(self, channel: Channel, client: Client) -> None:
        hello, account = client
        if self._waiting is not None and hello.role in ("source", "receiver"):
            self._waiting.append((channel, client))
            return
        if hello.role == "node" and hello.node and hello.node.id != self.me.id:
            self.peers.owners.add([hello.owner])
            self.peers.adopt(channel, hello.node)
        elif hello.role == "source":
            channel.serve(
                SourceSession(
                    channel, self.sources, account, self.subscriptions.is_wanted, self.peers.tell
                )
            )
        elif hello.role == "receiver":
            channel.send(self._departures.message(certain_only=False))
            channel.send(self._clock.read())
            channel.serve(ReceiverSession(channel, self.subscriptions, account))
        else:
            parts = self.advertisements, self.register, self.peers, account, Surveyor(self, account)
            fences = partial(cluster_fences, self, account)
            metadata = partial(self.metadata.answer_client, account)
            channel.serve(
                InspectorSession(lambda: describe(self, account), *parts, fences, metadata)
            )
        if hello.role in ("source", "receiver") and self._neighbours:
            channel.send(m.Neighbours(self._neighbours, self.peers.owners.known))

    def _service(self, channel: Channel, peer: Contact) -> PeerService:
        self._departures.linked(peer, channel)
        channel.on_cluster_news = partial(self._departures.heard, peer.id, channel)
        channel.send(self._time_for_peers())
        if (departed := self._departures.message(certain_only=True)).nodes:
            channel.send(departed)
        if self._has_handed_over:
            channel.send(m.Leaving())
        feeding = self.journal, self._reader, self.tree, self.forwarded
        parts = (
            self.register,
            self.sources,
            self.subscriptions,
            Downstream(channel, peer, *feeding, lambda: len(self.register.peers()) + 1),
            Relay(channel, self.forwarded),
            Adoption(self.sources, self._accounts.trusted),
        )
        answers = partial(scene_of, self), partial(own_fences, self)
        metadata = partial(self.metadata.answer_node, peer)
        return PeerService(channel, peer, *parts, self.peers.dial_back, *answers, metadata)

    def _seen(self, peer: Contact) -> None:
        self.register.peer_seen(peer)
        self._tell_neighbours_soon()

    def _lost(self, peer_id: bytes) -> None:
        self.register.peer_lost(peer_id)

    def _clients(self) -> list[Channel]:
        roles = self.acceptor.clients.items()
        return [channel for channel, (hello, _) in roles if hello.role in ("source", "receiver")]

    def _tell_neighbours(self) -> None:
        peers = sorted(self.register.peers(), key=self._distance)[:_NEIGHBOURS]
        # Each node's best address first, so that those a client cannot reach delay it least.
        ranks = zip_longest(*(_best_urls(peer) for peer in peers))
        urls = [url for rank in ranks for url in rank if url][:_MAX_NEIGHBOUR_URLS]
        if urls and urls != self._neighbours:
            self._neighbours = urls
            news = m.Neighbours(urls, self.peers.owners.known)
            for channel in self._clients():
                channel.send(news)

    async def _hand_over(self, attached: list[LocalSource]) -> None:
        heirs = sorted(self.register.peers(), key=self._distance)
        self._departures.give_up_on_silent()
        self._has_handed_over = await hand_over(self.sources, attached, self.peers, heirs)
        for session in self.peers.sessions if self._has_handed_over else ():
            session.channel.send(m.Leaving())

    def _time_for_peers(self) -> m.ClusterTime:
        reading, prefixes = self._clock.read(), self.advertisements.prefixes
        reading.prefixes = tuple(prefixes) if len(prefixes) <= m.MAX_PREFIXES else None
        return reading

    def _tell_peers_time(self) -> None:
        reading = self._time_for_peers()
        for session in self.peers.sessions:
            session.channel.send(reading)

    def _tell_time(self) -> None:
        self._told_time_at, reading = now(), self._clock.read()
        self._tell_peers_time()
        for link in self.subscriptions.sessions:
            link.channel.send(reading)

    def _tell_departure(self, departure: m.Departure, is_certain: bool) -> None:
        news, reading = m.Departed([departure]), self._clock.read()
        for session in self.peers.sessions if is_certain else ():
            session.channel.send(news)
        for link in self.subscriptions.sessions:
            link.channel.send(news)
            link.channel.send(reading)  # so that a cursor from now on is known to have heard of it

    def _distance(self, peer: Contact) -> int:
        return int.from_bytes(peer.id) ^ int.from_bytes(self.me.id)

    def _tick(self) -> None:
        period_s = min(1.0, self.settings.lease / 4, self.settings.retention / 4)
        self._timer = asyncio.get_running_loop().call_later(period_s, self._tick)
        self.sources.tick()
        self.subscriptions.tick()
        self.peers.tick()
        self._departures.tick()
        self.metadata.tick()
        self.acceptor.tick()
        self._accounts.tick()
        if now() - self._looked_at >= _LOOK_AT_INTERFACES_S:
            self._looked_at = now()
            self.acceptor.refresh()
            if self.acceptor.urls != self.me.urls:
                self.peers.move_to(self.acceptor.urls)
        self._tell_neighbours()
        if now() - self._told_time_at >= self.settings.retention / _CLOCK_READINGS_PER_RETENTION:
            self._tell_time()


def _best_urls(peer: Contact) -> list[str]:
    """The first four, and the first of each scheme, for a client that can use only that one."""
    firsts = {url.partition(":")[0]: url for url in reversed(peer.urls)}.values()
    return [url for rank, url in enumerate(peer.urls) if rank < 4 or url in firsts]


async def _close_all(channels: list[Channel]) -> None:
    for channel in channels:
        channel.close("the node is closing")
    for channel in channels:
        await channel.wait_closed()
