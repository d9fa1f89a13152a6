"""A simulated link, which behaves as TCP does: it is late or stalled, but never out of order."""

import sys
from collections import deque
from dataclasses import dataclass, field
from random import Random
from typing import Protocol

from nexusnotify.transport.base import Link, LinkHandler
from nexusnotify.wire.batch import Bytes
from nexusnotify_tools.sim.clock import Call, ProcessLoop, Scheduler

_THROTTLE_TICK_S = 0.1


@dataclass(slots=True)
class Path:
    """One direction between two hosts. Faults on it may overlap."""

    latency_s: float
    cuts: int = 0
    rates: list[float] = field(default_factory=list)


class _Network(Protocol):
    scheduler: Scheduler
    rng: Random
    window_bytes: int
    frames: int

    def path(self, sender: str, receiver: str) -> Path: ...


class _Host(Protocol):
    name: str
    loop: ProcessLoop
    links: dict["SimLink", None]


class SimLink(Link):
    """One end. It holds what is on its way here."""

    peer: "SimLink"

    def __init__(self, network: _Network, host: _Host, remote: str) -> None:
        self.remote = remote
        self.host = host
        self.open = True
        self.holes = 0  # how many faults swallow what is sent here
        self._network = network
        self._path = network.path(remote, host.name)
        self._handler: LinkHandler | None = None
        # Each is a time of arrival, and a frame or why the link has ended.
        self._coming: deque[tuple[float, bytes | str]] = deque()
        self._partial_bytes = 0
        self._due = False
        host.links[self] = None

    def start(self, handler: LinkHandler) -> None:
        self._handler = handler
        self.wake()

    def send(self, *parts: Bytes) -> None:
        if not self.open:
            return
        frame = b"".join(parts)
        self.sent_bytes += len(frame)
        self._network.frames += 1
        self.peer._carry(frame)
        if self.sent_bytes - self.peer.received_bytes > self._network.window_bytes:
            self.congested = True

    def close(self) -> None:
        if self.open:
            self.peer._carry("closed by the other end")
            self._shut("closed")

    def abort(self) -> None:
        if self.open:
            unsent = self.peer._coming
            for _ in range(self._network.rng.randint(0, len(unsent))):
                unsent.pop()
            self.peer._carry("reset by the other end")
            self._shut("closed")

    def wake(self, after_s: float = 0.0) -> None:
        if self._coming and not self._due:
            self._due = True
            scheduler = self._network.scheduler
            time = max(self._coming[0][0], scheduler.now + after_s)
            scheduler.at(time, Call(self.host.loop, self._arrive, (), None))

    def _carry(self, content: bytes | str) -> None:
        if self.open:
            network = self._network
            time = network.scheduler.now + self._path.latency_s * (1 + network.rng.random())
            self._coming.append((time, content))
            self.wake()

    def _arrive(self) -> None:
        self._due = False
        handler, coming, now = self._handler, self._coming, self._network.scheduler.now
        if handler is None or self.holes or self._path.cuts:
            return
        rates = self._path.rates
        room_bytes = max(1, int(min(rates) * _THROTTLE_TICK_S)) if rates else sys.maxsize
        while coming and coming[0][0] <= now and room_bytes:
            content = coming[0][1]
            if isinstance(content, str):
                self._shut(content)
                return
            if len(content) > self.max_frame_bytes:
                self.abort()
                return
            taken_bytes = min(room_bytes, len(content) - self._partial_bytes)
            room_bytes -= taken_bytes
            self.received_bytes += taken_bytes
            self._partial_bytes += taken_bytes
            if self._partial_bytes == len(content):
                self._partial_bytes = 0
                coming.popleft()
                handler.frame_received(content)
        if self.peer.congested:
            self.peer.host.loop.call_soon(self.peer._check_drained)
        self.wake(0 if room_bytes else _THROTTLE_TICK_S)

    def _check_drained(self) -> None:
        unread_bytes = self.sent_bytes - self.peer.received_bytes
        if self.congested and unread_bytes <= self._network.window_bytes // 4:
            self.congested = False
            if self.open and self._handler is not None:
                self._handler.link_drained()

    def _shut(self, reason: str) -> None:
        self.open = False
        self._coming.clear()
        del self.host.links[self]
        self.host.loop.call_soon(self._report_closed, reason)

    def _report_closed(self, reason: str) -> None:
        handler, self._handler = self._handler, None
        if handler is not None:
            handler.link_closed(reason)
