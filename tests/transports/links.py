"""What the tests of links share."""

import asyncio
from collections.abc import Callable

from nexusnotify.transport import Link, Listener
from nexusnotify.transport.registry import installed_transport
from tests.support import until


class Recorder:
    """A handler that keeps what it is told."""

    def __init__(self, link: Link) -> None:
        self.frames: list[bytes] = []
        self.drains = 0
        self.reasons: list[str] = []
        self.late_calls = 0
        self.on_frame: Callable[[bytes], object] = lambda _: None
        link.start(self)

    def frame_received(self, frame: bytes) -> None:
        self.late_calls += len(self.reasons)
        self.frames.append(frame)
        self.on_frame(frame)

    def link_drained(self) -> None:
        self.late_calls += len(self.reasons)
        self.drains += 1

    def link_closed(self, reason: str) -> None:
        self.late_calls += len(self.reasons)
        self.reasons.append(reason)


class Bench:
    """One transport, with the listeners and links that a test has made of it."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.transport = installed_transport(url)
        self.accepted: asyncio.Queue[Link] = asyncio.Queue()
        self._listeners: list[Listener] = []
        self._links: list[Link] = []
        self._recorders: dict[Link, Recorder] = {}

    async def listen(self, url: str | None = None) -> Listener:
        self._listeners.append(
            await self.transport.listen(url or self.url, self._accept, exposed=False)
        )
        return self._listeners[-1]

    async def pair(self, listener: Listener | None = None) -> tuple[Link, Link]:
        """The two ends of a new link, neither started."""
        listener = listener or await self.listen()
        near = await self.transport.dial(listener.urls[0])
        self._links.append(near)
        return near, await self.accepted.get()

    def record(self, link: Link) -> Recorder:
        self._recorders[link] = Recorder(link)
        return self._recorders[link]

    async def close(self) -> None:
        """Close everything, and check that each handler's last call is its one `link_closed`."""
        for listener in self._listeners:
            listener.close()
        for link in self._links:
            if link not in self._recorders:
                self.record(link)
            link.abort()
        recorders = self._recorders.values()
        await until(lambda: all(one.reasons for one in recorders))
        for listener in self._listeners:
            await listener.wait_closed()
        assert not any(one.late_calls for one in recorders)

    def _accept(self, link: Link) -> None:
        self._links.append(link)
        self.accepted.put_nowait(link)
