"""A client's link to some node, made again whenever it breaks."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from nexusnotify.environment import Environment
from nexusnotify.errors import Closed, InvalidURL, NodeUnreachable, Refused
from nexusnotify.limits import check_timeout
from nexusnotify.settings import DEFAULT_URL, NodeSettings
from nexusnotify.tasks import Signal, backoff_s, log, now
from nexusnotify.transport.channel import Channel, LinkClosed, Session
from nexusnotify.transport.handshake import DialError, dial_first
from nexusnotify.transport.registry import checked_urls
from nexusnotify.wire import messages as m
from nexusnotify.wire.hello import Hello, Role, Welcome

T = TypeVar("T")

# Short, because a killed node that comes straight back should cost less than a second.
_LONGEST_BACKOFF_S = 0.5
_STEADY_AFTER_S = 1.0

REMEDY = "start one with `nexusnotify node`, or give the URL of one that is running"


class EmbeddedNode(Protocol):
    @property
    def _local_url(self) -> str: ...


NodeArgument = EmbeddedNode | str | Sequence[EmbeddedNode | str] | None


def node_urls(node: NodeArgument, environment: Environment) -> list[tuple[str, ...]]:
    """The URLs to try, in tiers: a tier is tried only when all of the one before have failed."""
    if node is None:
        named = os.environ.get("NEXUSNOTIFY_NODE", "").replace(",", " ").split()
        first = [checked_urls(named, environment.transport_for)] if named else []
        return [*first, (DEFAULT_URL,)]
    nodes = node if isinstance(node, list | tuple | set | frozenset) else [node]
    if not nodes:
        raise InvalidURL("the list of nodes is empty; give a URL, or None for the default")
    urls = [getattr(one, "_local_url", one) for one in nodes]
    return [checked_urls(urls, environment.transport_for)]


class Connection:
    def __init__(
        self,
        node: NodeArgument,
        role: Role,
        timeout_s: float | None,
        environment: Environment,
        session_for: Callable[[Channel, Welcome], Session],
    ) -> None:
        self.channel: Channel | None = None
        self.timeout_s = check_timeout(timeout_s, "connect_timeout")
        self.closed = False
        self.changed = Signal()
        self.on_abandoned: Callable[[], None] | None = None
        self._tiers = node_urls(node, environment)
        self._hello = Hello(role)
        self._environment = environment
        self._session_for = session_for
        self._neighbours: list[str] = []
        self._last_urls: tuple[str, ...] = ()
        self._timeout_s = NodeSettings.heartbeat
        self._trouble = "no attempt has finished"
        self._refusal = ""
        self._task: asyncio.Task[None] | None = None

    @property
    def connected(self) -> bool:
        return self.channel is not None and self.channel.open

    def check(self) -> None:
        """Start connecting if need be, and raise if that can never succeed."""
        if self.closed:
            raise Closed(f"the {self._hello.role} is closed (make a new one)")
        if self._refusal:
            raise Refused(self._refusal)
        if self._task is None or self._task.done():
            self._task = asyncio.get_running_loop().create_task(self._run())

    async def ready(self, patience_s: float | None) -> Channel:
        deadline = None if patience_s is None else now() + patience_s
        while True:
            self.check()
            if self.channel and self.channel.open:
                return self.channel
            if not await self.changed.wait(deadline):
                raise self.unreachable(patience_s or 0)

    async def ask(self, question: Any, answer_type: type[T], patience_s: float | None) -> T:
        """Ask whichever node is there, and again at the next if that one goes."""
        gave_way_at = now()
        while True:
            began = now()
            channel = await self.ready(patience_s)
            try:
                return await channel.ask(question, answer_type)
            except LinkClosed:
                # A node that takes the link only to close it again is no better than none.
                if now() - began > _STEADY_AFTER_S:
                    gave_way_at = now()
                elif patience_s is not None and now() - gave_way_at > patience_s:
                    self._trouble = channel.reason
                    raise self.unreachable(patience_s) from None

    def unreachable(self, waited_s: float) -> NodeUnreachable:
        return NodeUnreachable(
            f"no node answered within {waited_s:g} s ({self._trouble}); {REMEDY}"
        )

    def learn(self, neighbours: m.Neighbours) -> None:
        urls = list(neighbours.urls)
        self._environment.rng.shuffle(urls)  # so that a dead node's clients spread out
        self._neighbours = urls

    async def close(self) -> None:
        self.closed = True
        self.changed.notify()
        channel = self.channel
        if channel:
            channel.close(f"the {self._hello.role} closed")
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def _run(self) -> None:
        failures = 0
        try:
            while not self._refusal:
                began = now()
                await self._connect()
                if self.channel:
                    await self._stay(self.channel)
                failures = (
                    0 if now() - began > _STEADY_AFTER_S and self._last_urls else failures + 1
                )
                await asyncio.sleep(backoff_s(failures, self._environment.rng, _LONGEST_BACKOFF_S))
        finally:
            if self.channel:
                if self.channel.open:
                    self.channel.abort("the program is ending")
                await self.channel.wait_closed()
            if self.on_abandoned and not self.closed:
                self.on_abandoned()

    async def _connect(self) -> None:
        troubles = []
        for given in self._tiers:
            # The node that just failed goes last, since it may be silent rather than gone.
            urls = sorted([*given, *self._neighbours], key=self._last_urls.__contains__)
            try:
                url, channel, welcome = await dial_first(
                    self._environment.transport_for, urls, self._hello, self._timeout_s
                )
            except DialError as error:
                troubles.append(str(error))
                # Once in a cluster, a refusal may only mean that a stranger has our node's port.
                if error.refusal and self._hello.cluster is None:
                    self._refusal = error.refusal
                    self.changed.notify()
                    return
                self._trouble = "; ".join(troubles)
            else:
                self._hello.cluster = welcome.cluster
                self._last_urls, self._timeout_s = (url, *welcome.node.urls), welcome.heartbeat_s
                self.channel = channel
                channel.serve(self._session_for(channel, welcome))
                self.changed.notify()
                return

    async def _stay(self, channel: Channel) -> None:
        await channel.wait_closed()
        self.channel = None
        self._trouble = f"{self._last_urls[0]}: {channel.reason}"
        log.info("the %s lost its node, and seeks another (%s)", self._hello.role, self._trouble)
        self.changed.notify()
