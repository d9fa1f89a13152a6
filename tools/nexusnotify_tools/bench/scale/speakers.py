"""A script's sources, in a worker."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from time import perf_counter

from nexusnotify import NotificationSource, Timeout
from nexusnotify_tools.bench.scale.pacing import (
    CALLS_AT_ONCE,
    LINKS_AT_ONCE,
    overlapped,
    stop_collecting,
    until,
)
from nexusnotify_tools.bench.scale.script import NUMBER, SIZE_BYTES, Client
from nexusnotify_tools.bench.workers import together

_FLUSH_WITHIN_S = 60
_PADDING = bytes(SIZE_BYTES - NUMBER.size)


class Speakers:
    def __init__(self) -> None:
        self._sources: list[NotificationSource] = []
        self._notifications: list[tuple[int, str]] = []

    async def advertise(self, urls: Sequence[str], clients: Sequence[Client]) -> None:
        self._sources = [
            NotificationSource(urls[client.node], name=str(n)) for n, client in enumerate(clients)
        ]
        events = list(zip(self._sources, (client.names for client in clients), strict=True))
        firsts = (source.advertise(event) for source, names in events for event in names[:1])
        await overlapped(firsts, LINKS_AT_ONCE)
        rest = (source.advertise(event) for source, names in events for event in names[1:])
        await overlapped(rest, CALLS_AT_ONCE)

    async def prepare(self, notifications: list[tuple[int, str]]) -> None:
        self._notifications = notifications
        stop_collecting()

    async def play(self, start: float, interval_s: float) -> Sequence[float]:
        """Publish and flush. It returns the time just before each `publish`."""
        sent = array("d")
        for number, (source, event) in enumerate(self._notifications):
            await until(start + number * interval_s)
            sent.append(perf_counter())
            await self._sources[source].publish(event, NUMBER.pack(number) + _PADDING)
        with suppress(Timeout):  # the stage goes on waiting while anything arrives
            await together(*(source.flush(_FLUSH_WITHIN_S) for source in self._sources))
        return sent
