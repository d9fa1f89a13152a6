"""What becomes of a source that is still open when its event loop or its process ends."""

import asyncio
from collections.abc import Callable
from functools import partial

from nexusnotify.client import shutdown
from nexusnotify.client.publishing.publisher import Publisher
from nexusnotify.client.shutdown import Phase
from nexusnotify.errors import NexusNotifyError


def close_at_exit(publisher: Publisher, on_closed: Callable[[], None]) -> None:
    """Call it on the publisher's loop. `on_closed` is called if the program may yet publish."""
    steps = {
        Phase.FLUSH: partial(_flush_if_heard, publisher),
        Phase.SOURCES: partial(_close, publisher, asyncio.get_running_loop(), on_closed),
    }
    shutdown.register(publisher, steps, shutdown.Buffer(publisher.loss, publisher.outbox.lock))


async def _flush_if_heard(publisher: Publisher) -> None:
    if any(not isinstance(one, Publisher) for one in shutdown.unclosed()):
        await publisher.flush_briefly()


async def _close(
    publisher: Publisher, loop: asyncio.AbstractEventLoop, on_closed: Callable[[], None]
) -> None:
    if loop is not asyncio.get_running_loop():
        publisher.leave_loop()
    if publisher.needs_node and not shutdown.is_exiting():
        try:
            await publisher.flush(None)
        except NexusNotifyError as error:
            await publisher.connection.pause()  # a later loop may yet send them
            publisher.leave_loop()
            shutdown.unregister(publisher)
            raise publisher.lost(error) from None
    await publisher.close(None)
    if not shutdown.is_final():
        on_closed()
