"""The end of a SOAP link that makes the requests: sends on one connection, polls on another."""

import asyncio
import re
import ssl

import aiohttp
import msgspec
from yarl import URL

from nexusnotify.errors import ProtocolError, Refused
from nexusnotify.transport import Link, Tls, Trust
from nexusnotify_transports.addresses import cause_of
from nexusnotify_transports.soap.link_envelope import (
    CONTENT_TYPE,
    NAMESPACE,
    EnvelopeParser,
    envelope,
)
from nexusnotify_transports.soap.link_pipe import CLOSED_THERE, EXCHANGE_WITHIN_S, Pipe

PATH = "/soap/link"

_LAST_WORDS_S = 1.0
_FAILURES = (aiohttp.ClientError, OSError, ProtocolError)
# The loop keeps only weak references to tasks.
_running: set[asyncio.Task[None]] = set()


async def dial(url: str, tls: Tls | None = None) -> Link:
    """As `Transport.dial`. With `tls` the link is encrypted, whichever scheme the URL has."""
    dialler = _Dialler(url, tls)
    task = asyncio.create_task(dialler.run())
    _running.add(task)
    task.add_done_callback(_running.discard)
    try:
        error = await dialler.opened
        if error:
            raise error
    except BaseException:
        if not dialler.reason:
            task.cancel()
        await asyncio.wait([task])
        raise
    return dialler.link


class _Dialler(Pipe):
    def __init__(self, url: str, tls: Tls | None) -> None:
        try:
            address = URL(url).with_path(PATH)
        except ValueError as error:
            raise ConnectionError(f"its address cannot be used: {error}") from None
        self._url = address.with_scheme("https").with_port(address.port) if tls else address
        trust = Trust.PRIVATE if self._url.scheme == "https" else Trust.NONE
        if tls and tls.context.verify_mode is ssl.CERT_REQUIRED:
            trust = Trust.SECRET  # no connection is made unless its certificate is accepted
        super().__init__(url, trust)
        self.opened: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self._tls = tls
        self._id = ""
        self._ended = asyncio.Event()

    async def run(self) -> None:
        try:
            async with _connection() as polls, _connection() as sends:
                error = await self._open(polls, sends)
                if not self.opened.done():
                    self.opened.set_result(error)
                if error:
                    self.end(str(error))
                else:
                    await self._carry(polls, sends)
        finally:
            self.end("closed")
            if not self.opened.done():
                self.opened.set_result(ConnectionError(self.reason))
            self._report_end()

    def _release(self) -> None:
        self._ended.set()

    async def _open(
        self, polls: aiohttp.ClientSession, sends: aiohttp.ClientSession
    ) -> Exception | None:
        try:
            answer, _ = await self._call(polls, "open")
            self._id = answer.attributes.get("link", "")
            if not re.fullmatch(r"[\w-]{1,64}", self._id, re.ASCII):
                raise ProtocolError("it gave no link id")
            # Both connections are made now, so that the link outlives its listener.
            await self._call(sends, "send", link=self._id, offset=0)
        except _FAILURES as error:
            is_refused = isinstance(getattr(error, "os_error", None), ConnectionRefusedError)
            kind = ConnectionRefusedError if is_refused else ConnectionError
            return self._refusal(error) or kind(_cause(error))
        return None

    async def _carry(self, polls: aiohttp.ClientSession, sends: aiohttp.ClientSession) -> None:
        async with asyncio.TaskGroup() as group:
            both = [group.create_task(self._poll(polls)), group.create_task(self._send(sends))]
            await self._ended.wait()
            for task in both:
                task.cancel()

    async def _send(self, connection: aiohttp.ClientSession) -> None:
        try:
            last = False
            while not last:
                offset = self.taken_bytes
                data, last = await self.take()
                if self.reason:
                    return
                end = "true" if last else None
                await self._call(connection, "send", data, link=self._id, offset=offset, end=end)
            self.end("closed")
        except _FAILURES as error:
            # What the other end said last, such as why it closed, may be on its way in the poll.
            await asyncio.sleep(_LAST_WORDS_S)
            self.end(_cause(error))

    async def _poll(self, connection: aiohttp.ClientSession) -> None:
        while not self.reason:
            try:
                offset = self.given_bytes
                answer, data = await self._call(connection, "poll", link=self._id, offset=offset)
            except _FAILURES as error:
                self.end(_cause(error))
                return
            self.give(data)
            if answer.ends:
                self.end(CLOSED_THERE)
            await self.until_room()

    async def _call(
        self, connection: aiohttp.ClientSession, name: str, data: bytes = b"", **attributes: object
    ) -> tuple[EnvelopeParser, bytes]:
        answer = EnvelopeParser(lambda one: self.link.count if one.name == "pollResponse" else None)
        async with connection.post(
            self._url,
            data=envelope(name, data, **attributes),
            headers={"Content-Type": CONTENT_TYPE, "SOAPAction": f'"{NAMESPACE}#{name}"'},
            allow_redirects=False,
            ssl=self._tls.context if self._tls else True,
            server_hostname=self._tls.server_name if self._tls else None,
        ) as response:
            # Not `content_type`, whose parser raises on some malformed parameters.
            if not response.headers.get("Content-Type", "").lower().startswith("text/xml"):
                raise ProtocolError(await _complaint(response))
            async for chunk in response.content.iter_any():
                answer.feed(chunk)
        data = answer.finish()
        if answer.name != f"{name}Response":
            raise ProtocolError(f"it did not answer `{name}`")
        return answer, data

    def _refusal(self, error: Exception) -> Refused | None:
        if self._tls and isinstance(error, aiohttp.ClientConnectorCertificateError):
            what = "its secret is not the one that was given here, or that the token was made from"
            return Refused(f"{what} (use the cluster's own)")
        if self._tls and isinstance(error, aiohttp.ClientSSLError):
            # OpenSSL's names for an answer in plain text.
            reason = getattr(error.os_error, "reason", None)
            if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
                return Refused("it has no secret, but one was given here (give both or neither)")
        return None


def _connection() -> aiohttp.ClientSession:
    """One connection that is kept, and made again only if a proxy asks for that."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=1, keepalive_timeout=EXCHANGE_WITHIN_S),
        timeout=aiohttp.ClientTimeout(total=EXCHANGE_WITHIN_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept-Encoding",),
        auto_decompress=False,
    )


async def _complaint(response: aiohttp.ClientResponse) -> str:
    """A node's guard answers in JSON, and says what to do."""
    try:
        said = msgspec.json.decode(await response.content.read(1024))["error"]["message"]
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, RecursionError):
        said = None
    cause = said if isinstance(said, str) and said.isprintable() else "not in SOAP"
    return f"it answered with HTTP status {response.status}: {cause}"


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer within {EXCHANGE_WITHIN_S:g} s"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted: {error.certificate_error}"
    if isinstance(error, aiohttp.ClientSSLError):
        return f"the TLS handshake failed: {getattr(error.os_error, 'reason', error)}"
    if isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientPayloadError):
        return CLOSED_THERE
    if isinstance(error, aiohttp.ClientResponseError):
        return "it does not speak HTTP"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return cause_of(error)
    return str(error) or CLOSED_THERE
