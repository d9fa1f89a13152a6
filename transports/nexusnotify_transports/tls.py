"""TLS under a TCP link's frames.

It drives `ssl` itself, because the first byte must be seen before a handshake is begun: only so can
a peer with no secret be told, in words, that it needs one.
"""

import asyncio
import ssl
from collections.abc import Callable

from nexusnotify.errors import Refused
from nexusnotify.transport import Link, Tls, Trust
from nexusnotify.wire.batch import Bytes
from nexusnotify_transports.framing import NO_TLS_HERE, TLS_HANDSHAKE, FramedLink

_RECORD_BYTES = 16 * 1024


class TlsLink(FramedLink, asyncio.Protocol):
    def __init__(self, tls: Tls, accept: Callable[[Link], None] | None = None) -> None:
        super().__init__(accept)
        self._incoming, self._encrypted = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl: ssl.SSLObject | None = tls.context.wrap_bio(
            self._incoming, self._encrypted, accept is not None, tls.server_name
        )
        self._outcome: asyncio.Future[Exception | None] = self._loop.create_future()

    async def secured(self) -> None:
        """For the side that dialled. If this raises or is cancelled, the link is closed."""
        try:
            self._shake_hands()
            error = await self._outcome
            if error:
                raise error
        except BaseException:
            self.abort()
            raise

    def data_received(self, data: bytes) -> None:
        if not self.received_bytes and data[0] != TLS_HANDSHAKE:
            if self._accept:
                self._ssl = None  # its hello is read only so that it can be refused
            elif data.startswith(NO_TLS_HERE):
                self._fail(
                    Refused("it has no secret, but one was given here (give both or neither)")
                )
        if self._ssl is None:
            super().data_received(data)
            return
        self.received_bytes += len(data)
        if not self._open:
            return
        self._incoming.write(data)
        if self.trust is Trust.NONE:
            self._shake_hands()
        if self.trust is not Trust.NONE and (plain := self._decrypt(self._ssl)):
            self._arrived(plain)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        if not self._outcome.done():
            self._outcome.set_result(ConnectionError("it closed the link during the TLS handshake"))

    def _shake_hands(self) -> None:
        assert self._ssl
        try:
            self._ssl.do_handshake()
        except ssl.SSLWantReadError:
            self._flush()
        except ssl.SSLCertVerificationError:
            what = "its secret is not the one that was given here, or that the token was made from"
            self._fail(Refused(f"{what} (use the cluster's own)"))
        except ssl.SSLError as error:
            self._fail(ConnectionError(f"the TLS handshake failed: {error.reason}"))
        else:
            self._flush()
            self.trust = Trust.SECRET if self._ssl.getpeercert() else Trust.PRIVATE
            if not self._outcome.done():
                self._outcome.set_result(None)

    def _decrypt(self, connection: ssl.SSLObject) -> bytes:
        records = []
        try:
            while self._incoming.pending and (record := connection.read(_RECORD_BYTES)):
                records.append(record)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._fail(ConnectionError(f"TLS failed: {error.reason}"))
        return b"".join(records)

    def _transmit(self, parts: list[Bytes], size_bytes: int) -> None:
        if self._ssl is None:
            super()._transmit(parts, size_bytes)
            return
        try:
            self._ssl.write(b"".join(parts))
        except ssl.SSLError as error:
            self._fail(ConnectionError(f"TLS failed: {error.reason}"))
        else:
            self._flush()

    def _flush(self) -> None:
        if self._encrypted.pending and not self._transport.is_closing():
            self._transport.write(self._encrypted.read())

    def _fail(self, error: Exception) -> None:
        self._flush()  # the alert that says why
        self._reason = self._reason or str(error)
        if not self._outcome.done():
            self._outcome.set_result(error)
        self.abort()
