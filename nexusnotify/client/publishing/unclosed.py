"""What becomes of a source that is still open when its event loop or its process ends."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from nexusnotify.client import shutdown
from nexusnotify.client.shutdown import Stage
from nexusnotify.errors import NexusNotifyError

if TYPE_CHECKING:
    from nexusnotify.client.publishing.publisher import Publisher


class Unclosed:
    def __init__(self, publisher: "Publisher") -> None:
        self.on_closed: Callable[[], None] | None = None  # and the program may yet publish more
        self._publisher = publisher
        self._loop: asyncio.AbstractEventLoop | None = None

    def watch(self) -> None:
        publisher, self._loop = self._publisher, asyncio.get_running_loop()
        if publisher.connection.seeker.environment.closes_at_exit:
            steps = {Stage.FLUSH: self._flush_if_heard, Stage.SOURCES: self._close}
            buffer = shutdown.Buffer(publisher.loss, publisher.outbox.lock)
            shutdown.register(publisher, steps, buffer)

    async def _flush_if_heard(self) -> None:
        if any(not isinstance(one, type(self._publisher)) for one in shutdown.unclosed()):
            await self._publisher.flush_briefly()

    async def _close(self) -> None:
        publisher = self._publisher
        if self._loop is not asyncio.get_running_loop():
            publisher.leave_loop()
        if publisher.unsafe and not shutdown.is_exiting():
            try:
                await publisher.flush(None)
            except NexusNotifyError as error:
                await publisher.connection.pause()  # a later loop may yet send them
                publisher.leave_loop()
                shutdown.unregister(publisher)
                raise publisher.lost(error) from None
        await publisher.close(None)
        if self.on_closed and not shutdown.is_final():
            self.on_closed()
