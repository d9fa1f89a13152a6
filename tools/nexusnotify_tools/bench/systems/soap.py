"""NexusNotify over SOAP: as its transport, and called by a foreign program."""

import base64
import io
from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import islice
from typing import TYPE_CHECKING

from nexusnotify import NexusNotifyError
from nexusnotify_tools.bench.systems.base import Servers
from nexusnotify_tools.bench.systems.nexus import Nexus
from nexusnotify_tools.bench.workload import Supply
from nexusnotify_tools.processes import NodeProcess, local_cluster
from nexusnotify_transports.soap import link_envelope

if TYPE_CHECKING:
    import aiohttp

_HTTP = "http://127.0.0.1:0"
_CALL_WITHIN_S = 60
_CALL = (
    b'<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>'
    b'<deliverNotification xmlns="%b">%b<flush>%b</flush></deliverNotification>'
    b"</s:Body></s:Envelope>"
)


class OverSoap(Nexus):
    share: float
    """The part of the benchmark's count that it sends, so that each case takes about as long."""

    @abstractmethod
    def cluster(self, count: int) -> AbstractAsyncContextManager[list[NodeProcess]]: ...

    @abstractmethod
    def per_request(self, size_bytes: int) -> int:
        """The most notifications that one request carries."""

    @abstractmethod
    def body(self, event: str, payloads: Sequence[bytes]) -> bytes:
        """The request that carries them."""

    @asynccontextmanager
    async def servers(self, count: int) -> AsyncIterator[Servers]:
        async with self.cluster(count) as nodes:
            yield Servers(self.urls(nodes), [node.pid for node in nodes])

    def urls(self, nodes: Sequence[NodeProcess]) -> list[str]:
        """The source's is SOAP, and the others are each node's best."""
        first, *others = nodes
        return [first.urls[-1], *(node.url for node in others)]


class SoapTransport(OverSoap):
    share = 1 / 8

    def cluster(self, count: int) -> AbstractAsyncContextManager[list[NodeProcess]]:
        return local_cluster(count, listen=_HTTP)

    def per_request(self, size_bytes: int) -> int:
        return max(1, link_envelope.MAX_DATA_BYTES // size_bytes)

    def body(self, event: str, payloads: Sequence[bytes]) -> bytes:
        return link_envelope.envelope("send", b"".join(payloads))


class ForeignCalls(OverSoap):
    """The caller writes its own XML, and waits for each answer before it calls again.

    Like the Python source of the other cases, it does not wait for the receivers each time.
    """

    def __init__(self, name: str, batch: int, share: float) -> None:
        super().__init__(name)
        self.share = share
        self._batch = batch

    @asynccontextmanager
    async def cluster(self, count: int) -> AsyncIterator[list[NodeProcess]]:
        async with local_cluster(count, arguments=["--listen", _HTTP]) as nodes:
            # A node loads its service for the first call, which is no cost of a notification.
            async with new_session() as session:
                await post(session, self.urls(nodes)[0], self.body("bench", [b""]))
            yield nodes

    def per_request(self, size_bytes: int) -> int:
        return max(1, min(self._batch, 2**20 // size_bytes))

    def body(self, event: str, payloads: Sequence[bytes], *, flush: bool = False) -> bytes:
        from nexusnotify_transports.soap.faults import NAMESPACE

        one = b"<notification><event>%b</event><base64>%%b</base64></notification>" % event.encode()
        notifications = b"".join(one % base64.b64encode(payload) for payload in payloads)
        return _CALL % (NAMESPACE.encode(), notifications, b"true" if flush else b"false")

    async def send(self, url: str, event: str, supply: Supply) -> None:
        payloads, most = supply.payloads(), self.per_request(supply.size_bytes)
        async with new_session() as session:
            await post(session, url, self.body(event, [b""], flush=True))  # opens the path
            while batch := list(islice(payloads, most)):
                await post(session, url, self.body(event, batch))


def new_session() -> "aiohttp.ClientSession":
    import aiohttp

    return aiohttp.ClientSession(
        headers={"Content-Type": link_envelope.CONTENT_TYPE},
        timeout=aiohttp.ClientTimeout(total=_CALL_WITHIN_S),
    )


async def post(session: "aiohttp.ClientSession", url: str, body: bytes) -> None:
    import aiohttp

    try:
        # aiohttp warns of plain bytes from 1 MiB.
        data = body if len(body) < 2**20 else io.BytesIO(body)
        async with session.post(url, data=data) as response:
            answer = await response.read()
    except (aiohttp.ClientError, OSError) as error:
        raise NexusNotifyError(f"a call to {url} failed: {error!r}") from None
    if response.status != 200:
        text = answer[:500].decode(errors="replace")
        raise NexusNotifyError(f"{url} answered with status {response.status}: {text}")
