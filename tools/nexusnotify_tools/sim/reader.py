"""A simulated process that subscribes, and records what it sees."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nexusnotify import Gap, NodeUnreachable, Notification, NotificationReceiver, Subscription
from nexusnotify.errors import Closed, Refused
from nexusnotify.tasks import Signal
from nexusnotify_tools.checker import Recorder
from nexusnotify_tools.checker.history import Raised, Resumed, Subscribed, Unsubscribed
from nexusnotify_tools.sim.process import Process
from nexusnotify_tools.sim.writer import PLACES, Writer


class Tap:
    """One subscription, which may outlive a process through its cursor."""

    def __init__(
        self,
        name: str,
        patterns: Sequence[str],
        recorder: Recorder,
        writers: Mapping[str, Writer],
        *,
        retained: bool,
        sifts: bool,
    ) -> None:
        self.name = name
        self.subscription: Subscription | None = None
        self.ended = False
        self.count = 0
        self.gaps: list[Gap] = []
        self.worst_delay_s = 0.0
        self.on_subscribed: Callable[[], None] = lambda: None
        self._patterns = tuple(patterns)
        self._recorder = recorder
        self._writers = writers
        self._retained = retained
        self._area = (0.0, 0.0) if sifts else None
        self._moves = 0
        self._cursor: str | None = None
        self._per_s = math.inf
        self._changed = Signal()

    def limit(self, per_s: float) -> None:
        """Take no more than this many a second. At 0 it takes none."""
        self._per_s = per_s
        self._changed.notify()

    def end(self) -> None:
        if not self.ended:
            self.ended = True
            self._recorder.add(Unsubscribed(self._recorder.now(), self.name))
            self._changed.notify()

    async def move(self) -> None:
        """To another area that holds the same place, so that what is owed stays the same."""
        if self._area and self.subscription and not self.ended:
            self._moves += 1
            with contextlib.suppress(Closed, NodeUnreachable, Refused):
                await self.subscription.move(
                    {"type": "MultiPoint", "coordinates": [[0, 0], [0, self._moves]]}
                )

    def save_cursor(self) -> None:
        if self.subscription:
            self._cursor, self.subscription = self.subscription.cursor, None

    async def read(self, receiver: NotificationReceiver, process: str) -> None:
        try:
            await self._read(receiver, process)
        except Refused:
            self._recorder.add(Raised(self._recorder.now(), process))
            self.end()

    async def _read(self, receiver: NotificationReceiver, process: str) -> None:
        start = self._cursor or ("retained" if self._retained else "now")
        try:
            subscription = await receiver.subscribe(
                self._patterns, start=start, area=self._area, on_gap=self._missed
            )
        except Closed:
            if self.ended:
                return  # its receiver was closed while it still waited for a node
            raise
        self.subscription, now = subscription, self._recorder.now()
        if self._cursor:
            self._recorder.add(Resumed(now, self.name))
        elif not self.ended:
            wish = self._patterns, self._retained, PLACES if self._area else 1
            self._recorder.add(Subscribed(now, self.name, process, *wish))
            self.on_subscribed()
        while not self.ended:
            if not self._per_s:
                await self._changed.wait()
                continue
            try:
                # A hundredth of a second's worth at a time, so that its pace is even.
                taken = await subscription.receive_many(int(min(1000, self._per_s / 100 + 1)))
            except Closed:
                if self.ended:
                    break
                raise
            for notification in taken:
                self._received(notification)
            if 0 < self._per_s < math.inf:
                rested_at = asyncio.get_running_loop().time() + len(taken) / self._per_s
                while not self.ended and await self._changed.wait(rested_at):
                    pass
        await subscription.unsubscribe()

    def _received(self, one: Notification) -> None:
        writer = self._writers.get(one.source)
        intact = writer is not None and writer.is_intact(one.seq, one.event, one.data)
        self._recorder.delivered(self.name, one.source, one.seq, intact=intact)
        self.count += 1
        if writer and intact:
            delay_s = self._recorder.now() - writer.sent[one.seq - 1][1]
            self.worst_delay_s = max(self.worst_delay_s, delay_s)

    def _missed(self, gap: Gap) -> None:
        self.gaps.append(gap)
        self._recorder.missed(self.name, gap)


class Reader:
    """A receiver and its subscriptions. Its methods return at once."""

    def __init__(
        self,
        process: Process,
        recorder: Recorder,
        urls: Sequence[str],
        writers: Mapping[str, Writer],
        **options: Any,
    ) -> None:
        self.taps: list[Tap] = []
        self._recorder = recorder
        self._writers = writers
        self._options = options
        self.restart(process, urls)

    @property
    def idle(self) -> bool:
        return not self.process.alive or all(tap.subscription or tap.ended for tap in self.taps)

    def subscribe(self, *patterns: str, retained: bool = False, sifts: bool = False) -> Tap:
        name = f"{self.process.name}.{len(self.taps) + 1}"
        tap = Tap(name, patterns, self._recorder, self._writers, retained=retained, sifts=sifts)
        self.taps.append(tap)
        self.process.spawn(tap.read(self.receiver, self.process.name))
        return tap

    def move(self, tap: Tap) -> None:
        self.process.spawn(tap.move())

    def unsubscribe(self, tap: Tap) -> None:
        tap.end()
        if tap.subscription:
            self.process.spawn(_unsubscribe(tap.subscription))

    def crash(self, *, silently: bool = False) -> None:
        """It dies as if it had stored its cursors together with all that it had done."""
        for tap in self.taps:
            if not tap.ended:
                self.process.run(tap.save_cursor)
        self.process.kill(silently=silently)

    def restart(self, process: Process, urls: Sequence[str]) -> None:
        self.process = process
        self.receiver = process.run(
            lambda: NotificationReceiver(list(urls), connect_timeout=None, **self._options)
        )
        self.connection = self.receiver._connection
        for tap in self.taps:
            if not tap.ended:
                process.spawn(tap.read(self.receiver, process.name))

    async def close(self) -> None:
        for tap in self.taps:
            tap.end()
        with contextlib.suppress(Refused):
            await self.receiver.close()


async def _unsubscribe(subscription: Subscription) -> None:
    with contextlib.suppress(Refused):
        await subscription.unsubscribe()
