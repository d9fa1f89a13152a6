"""One flush at a time of a source, for all the calls that wait for it."""

import asyncio

from nexusnotify.client.shared_source import publisher_of
from nexusnotify.client.source import NotificationSource
from nexusnotify.errors import Closed, NexusNotifyError, Timeout
from nexusnotify.model import FlushResult
from nexusnotify.tasks import Tasks, now

FLUSH_WITHIN_S = 30.0


class SharedFlush:
    def __init__(self, source: NotificationSource) -> None:
        self._source = source
        self._flushed = -1  # the source's number up to which all is safe
        self._result = FlushResult(0, 0)
        self._running: asyncio.Task[NexusNotifyError | None] | None = None
        self._tasks = Tasks()
        self._closed = False

    async def reach(self, position: int) -> FlushResult:
        """Wait until a flush has covered this number. Cancelling it disturbs no other call."""
        deadline = now() + FLUSH_WITHIN_S
        while self._flushed < position:
            if self._closed:
                raise Closed(
                    "the node closed before every subscription had the notifications; some may "
                    "have them (send them again to another node)"
                )
            if self._running is None or self._running.done():
                self._running = self._tasks.spawn(self._flush())
            running = self._running
            await asyncio.wait([running], timeout=deadline - now())
            if not running.done():
                raise Timeout(
                    "the notifications are published, but not every subscription had them within "
                    f"the limit of {FLUSH_WITHIN_S:g} s, so a crash could still lose them (to wait "
                    "again, repeat the call with the same Idempotency-Key or message id)"
                )
            if not running.cancelled() and (error := running.result()):
                raise type(error)(f"the notifications may yet be delivered, but {error}")
        return self._result

    async def close(self) -> None:
        """Calls that still wait raise `Closed`."""
        self._closed = True
        await self._tasks.stop()

    async def _flush(self) -> NexusNotifyError | None:
        """The error is returned, since every call that waited for it may have gone."""
        position = publisher_of(self._source).outbox.published
        try:
            self._result = await self._source.flush()
        except NexusNotifyError as error:
            return error
        self._flushed = position
        return None
