"""Turns a link into a channel, by exchanging hellos."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import msgspec

from nexusnotify.errors import InvalidURL, Refused
from nexusnotify.limits import MAX_FRAME_BYTES, MAX_HELLO_BYTES
from nexusnotify.tasks import Signal, Tasks, now
from nexusnotify.transport.base import Link, LinkHandler, Tls, Transport, Trust
from nexusnotify.transport.channel import Channel
from nexusnotify.wire.batch import Bytes
from nexusnotify.wire.hello import NEWEST_VERSION, OLDEST_VERSION, Hello, Rejection, Welcome

log = logging.getLogger("nexusnotify")

# The head start that each address gets over the next. Far above a round trip on a LAN.
_STAGGER_S = 0.15


class Shown(Protocol):
    def attempts(self) -> list[Tls | None]: ...


class Handshake:
    """A link's handler: it takes the first frame, and passes the rest to the channel."""

    def __init__(
        self, link: Link, expected: Any, timeout_s: float, done: Callable[["Handshake", Any], None]
    ) -> None:
        """`done` is called once, with the first frame or with None and `reason` set."""
        self.link = link
        self.reason = ""
        self._expected = expected
        self._done: Callable[[Handshake, Any], None] | None = done
        self._channel: LinkHandler | None = None
        self._timer = asyncio.get_running_loop().call_later(
            timeout_s, self.give_up, f"no hello within {timeout_s:g} s"
        )
        link.max_frame_bytes = MAX_HELLO_BYTES
        link.start(self)

    def send(self, greeting: Hello | Welcome | Rejection) -> None:
        self.link.send(msgspec.msgpack.encode(greeting))

    def open_channel(self, heartbeat_s: float) -> Channel:
        self.link.max_frame_bytes = MAX_FRAME_BYTES
        self._channel = channel = Channel(self.link, heartbeat_s)
        return channel

    def give_up(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.link.abort()
        self._finish(None)

    def frame_received(self, frame: Bytes) -> None:
        if self._channel:
            self._channel.frame_received(frame)
            return
        try:
            greeting = msgspec.msgpack.decode(frame, type=self._expected)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            self.give_up("it does not speak the NexusNotify protocol")
        else:
            self._finish(greeting)

    def pair_received(self, header: Bytes, body: Bytes) -> None:
        if isinstance(self._channel, Channel):
            self._channel.pair_received(header, body)
        else:
            self.frame_received(b"".join([header, body]))

    def link_drained(self) -> None:
        if self._channel:
            self._channel.link_drained()

    def link_closed(self, reason: str) -> None:
        if self._channel:
            self._channel.link_closed(reason)
        else:
            self.give_up(reason)

    def _finish(self, greeting: object) -> None:
        self._timer.cancel()
        done, self._done = self._done, None
        if done:
            done(self, greeting)


def agreed_version(hello: Hello) -> int | None:
    oldest, newest = hello.versions
    version = min(newest, NEWEST_VERSION)
    return version if version >= max(oldest, OLDEST_VERSION) else None


class Denied(Refused):
    """A refusal of the credentials. It is `certain` if it came from a node of the cluster."""

    certain = False


class Full(ConnectionError):
    """The node, or the token's quota there, has no room for another link."""


class Stranger(ConnectionError):
    """The node belongs to someone whom the dialler does not accept."""


# Of the failures at a name's addresses, these say more than that nothing listens.
_TELLING = Refused, Full, Stranger


async def dial(
    transport: Transport, url: str, hello: Hello, credentials: Shown, timeout_s: float
) -> tuple[Channel, Welcome]:
    """Raise `Refused` if trying again is pointless, and `OSError` if it is not."""
    try:
        async with asyncio.timeout(timeout_s):
            link = await _open_link(transport, url, credentials.attempts())
    except TimeoutError:
        raise TimeoutError(f"no answer within {timeout_s:g} s") from None
    outcome: asyncio.Future[tuple[Channel | None, Any]] = asyncio.get_running_loop().create_future()

    def greeted(handshake: Handshake, reply: Welcome | Rejection | None) -> None:
        # The channel opens here, because more frames may follow in the same turn of the loop.
        channel = handshake.open_channel(reply.heartbeat_s) if isinstance(reply, Welcome) else None
        if not outcome.done():
            outcome.set_result((channel, reply))

    handshake = Handshake(link, Welcome | Rejection, timeout_s, greeted)
    handshake.send(hello)
    try:
        channel, reply = await outcome
    except asyncio.CancelledError:
        handshake.give_up("cancelled")
        raise
    if channel and OLDEST_VERSION <= reply.version <= NEWEST_VERSION:
        return channel, reply
    handshake.give_up("it chose a protocol version that was not offered")
    if isinstance(reply, Rejection) and reply.final:
        refusal = (Denied if reply.credential else Refused)(f"{url} refused: {reply.reason}")
        if isinstance(refusal, Denied):
            refusal.certain = link.trust is Trust.SECRET
        raise refusal
    if isinstance(reply, Rejection):
        if reply.replaced:
            raise ConnectionRefusedError(reply.reason)
        kind = Full if reply.limit else Stranger if reply.stranger else ConnectionError
        raise kind(reply.reason)
    raise ConnectionError(handshake.reason)


async def _resolve(transport: Transport, url: str, timeout_s: float) -> list[str]:
    try:
        async with asyncio.timeout(timeout_s):
            return await transport.resolve(url)
    except TimeoutError:
        raise TimeoutError(f"its name was not resolved within {timeout_s:g} s") from None


async def _open_link(transport: Transport, url: str, attempts: list[Tls | None]) -> Link:
    for tls in attempts:
        if tls is None:
            return await transport.dial(url)
        try:
            link = await transport.dial(url, tls=tls)
        except Refused as error:
            reason = str(error)
            continue
        if link.trust is Trust.SECRET:
            return link
        link.abort()
        reason = "its transport has no TLS"
    raise Denied(f"{url} refused: {reason}")


class DialError(OSError):
    """Why each address failed."""

    def __init__(self, causes: dict[str, Exception]) -> None:
        shown = [f"{url}: {cause}" for url, cause in causes.items()]
        super().__init__("; ".join(shown[:4]) or "it has no address")
        self.causes = causes
        refusals = [cause for cause in causes.values() if isinstance(cause, Refused)]
        certain = [one for one in refusals if isinstance(one, Denied) and one.certain]
        self.refusal = str((certain or refusals)[0]) if refusals else ""
        # One refusal among other failures may only mean that a stranger has a dead node's port.
        denied_by_all = all(isinstance(cause, Denied) for cause in causes.values())
        # Unlike silence, this shows that the nodes have stopped.
        self.is_gone = {type(one) for one in causes.values()} == {ConnectionRefusedError}
        self.is_hopeless = bool(certain or (refusals and denied_by_all))


def preference(own: Sequence[str]) -> Callable[[str], tuple[bool, bool]]:
    """A key that sorts URLs best first, for one who listens on or was given `own`.

    A transport that both sides offer comes first, and SOAP, which costs more, after its equals.
    """
    offered = {_is_soap(url) for url in own}
    return lambda url: (_is_soap(url) not in offered, _is_soap(url))


def _is_soap(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


async def dial_first(
    transport_for: Callable[[str], Transport],
    urls: Sequence[str],
    hello_for: Callable[[str], Hello],
    credentials: Shown,
    timeout_s: float,
    starts: asyncio.Semaphore | None = None,
) -> tuple[str, Channel, Welcome]:
    """The first address that answers, or else `DialError`.

    Addresses are tried in order, but a silent one does not hold up the next. Each attempt holds one
    of `starts` for a turn of the loop, and its time runs only from then.
    """
    causes: dict[str, Exception] = {}
    won: list[tuple[str, Channel, Welcome]] = []
    changed, attempts = Signal(), Tasks()
    waiting: set[str] = set()

    async def attempt(url: str) -> None:
        if starts:
            waiting.add(url)
            await starts.acquire()
            asyncio.get_running_loop().call_soon(starts.release)
            waiting.remove(url)
        try:
            transport, hello = transport_for(url), hello_for(url)
            addresses = await _resolve(transport, url, timeout_s)
            if addresses != [url]:
                rest = (lambda _: hello), credentials, timeout_s
                won.append((url, *(await dial_first(transport_for, addresses, *rest))[1:]))
                return
            channel, welcome = await dial(transport, url, hello, credentials, timeout_s)
            won.append((url, channel, welcome))
        except (OSError, Refused, InvalidURL) as error:
            inner = error.causes.values() if isinstance(error, DialError) else [error]
            causes[url] = max(inner, key=lambda one: isinstance(one, _TELLING), default=error)
        finally:
            changed.notify()

    urls = list(dict.fromkeys(urls))
    try:
        for url in urls:
            attempts.spawn(attempt(url))
            await changed.wait(now() + _STAGGER_S)
            while waiting and not won:
                await changed.wait(now() + _STAGGER_S)
            if won:
                break
        while not won and len(causes) < len(urls):
            await changed.wait()
        if not won:
            raise DialError(causes)
        return won.pop(0)
    finally:
        attempts.cancel()
        for _, spare, _ in won:
            spare.close("another address answered first", idle=True)
