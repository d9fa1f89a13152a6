"""The node's listeners, and the hello of whoever dials them."""

import asyncio
from collections.abc import Callable, Iterable

from nexusnotify.environment import Environment
from nexusnotify.limits import MAX_NODE_LINKS
from nexusnotify.settings import NodeSettings
from nexusnotify.tasks import log, now
from nexusnotify.transport.base import Link, Listener
from nexusnotify.transport.channel import Channel
from nexusnotify.transport.handshake import Greeter, agreed_version
from nexusnotify.wire.hello import NEWEST_VERSION, OLDEST_VERSION, Hello, Rejection, Welcome
from nexusnotify_overlay.ports import Contact

_HELLO_WITHIN_S = 5.0


class Door:
    def __init__(self, settings: NodeSettings, environment: Environment) -> None:
        self.channels: dict[Channel, Hello] = {}
        self._settings = settings
        self._transport_for = environment.transport_for
        self._listeners: list[Listener] = []
        self._greeters: dict[Greeter, None] = {}
        self._early: list[Link] = []
        self._host: tuple[Contact, Callable[[Channel, Hello], None]] | None = None
        self._shut = False

    async def listen(self, urls: Iterable[str]) -> list[str]:
        """Return the URLs that others can dial. Links wait until `open`."""
        reachable: list[str] = []
        for url in urls:
            transport = self._transport_for(url)
            listener = await transport.listen(url, self._accept, exposed=self._settings.insecure)
            self._listeners.append(listener)
            reachable += listener.urls
        return reachable

    def open(self, me: Contact, admit: Callable[[Channel, Hello], None]) -> None:
        self._host = me, admit
        while self._early:
            self._accept(self._early.pop(0))

    def shut(self) -> None:
        """Take no more links. Those that were admitted stay open."""
        self._shut = True
        for listener in self._listeners:
            listener.close()
        for link in self._early:
            link.abort()
        for greeter in list(self._greeters):
            greeter.give_up("the node is closing")

    def forget_closed(self) -> None:
        self.channels = {one: hello for one, hello in self.channels.items() if one.open}

    def _accept(self, link: Link) -> None:
        if self._shut or len(self._greeters) + len(self._early) >= MAX_NODE_LINKS:
            asyncio.get_running_loop().call_soon(link.abort)
        elif self._host is None:
            self._early.append(link)
        else:
            self._greeters[Greeter(link, Hello, _HELLO_WITHIN_S, self._greeted)] = None

    def _greeted(self, greeter: Greeter, hello: Hello | None) -> None:
        self._greeters.pop(greeter, None)
        if hello is None:
            log.info("dropped a link from %s: %s", greeter.link.remote, greeter.reason)
            return
        version, rejection = agreed_version(hello), self._rejection(hello)
        if rejection or version is None:
            greeter.send(rejection or _wrong_version(hello))
            greeter.link.close()
            return
        assert self._host
        (me, admit), settings = self._host, self._settings
        heartbeat_s = min(settings.heartbeat, hello.heartbeat_s or settings.heartbeat)
        greeter.send(Welcome(version, me, settings.cluster, heartbeat_s, settings.retention, now()))
        channel = greeter.open_channel(heartbeat_s)
        self.channels[channel] = hello
        admit(channel, hello)

    def _rejection(self, hello: Hello) -> Rejection | None:
        cluster = self._settings.cluster
        if hello.role == "node" and (hello.node is None or hello.cluster is None):
            return Rejection("a node must give its id and its cluster")
        if hello.cluster not in (None, cluster):
            return Rejection(
                f"it is in the cluster {cluster!r}, not {hello.cluster!r} (give both the same name)"
            )
        if len(self.channels) >= MAX_NODE_LINKS:
            return Rejection(f"it has {MAX_NODE_LINKS:,} links, which is its limit", final=False)
        return None


def _wrong_version(hello: Hello) -> Rejection:
    oldest, newest = hello.versions
    return Rejection(
        f"it speaks protocol versions {OLDEST_VERSION} to {NEWEST_VERSION}, "
        f"not {oldest} to {newest} (upgrade the older side)"
    )
