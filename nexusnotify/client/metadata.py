"""A client's view of the metadata store: a small map that the nodes replicate among them."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Self

from nexusnotify.client.inspection import inspecting
from nexusnotify.client.seeking import Seeker
from nexusnotify.errors import Closed, LimitExceeded, NodeUnreachable
from nexusnotify.tasks import now
from nexusnotify.transport.channel import Channel, LinkClosed
from nexusnotify.wire.metadata import Entry, Sync, Synced, check_entry, first_page, to_exchange

_Known = dict[str, tuple[Entry, float]]  # each with when it was first written


class MetadataStore:
    """Nothing is dialled until the first exchange.

    `copies` is how many nodes are known to hold the writes of the last exchange, its own included.
    """

    def __init__(self, seeker: Seeker) -> None:
        self.copies = 0
        self._seeker = seeker
        self._link = AsyncExitStack()
        self._channel: Channel | None = None
        self._closed = False
        self._turn = asyncio.Lock()
        self._known: _Known = {}
        self._earlier: _Known = {}  # while the metadata store is fetched afresh
        self._fetched = self._whole_at = 0  # numbers of the node's changes

    async def exchange(self, writes: Sequence[Entry] = ()) -> Mapping[str, Entry]:
        """Write these, and return the whole metadata store with its ages as of now.

        If it raises or is cancelled, some of the writes may have been taken all the same.
        """
        for entry in writes:
            check_entry(entry)
        async with self._turn:
            self.copies = 0
            try:
                await self._converse(self._channel or await self._dial(), writes)
            except LinkClosed:
                try:
                    await self._converse(await self._dial(), writes)
                except LinkClosed as error:
                    raise NodeUnreachable(f"the node went away ({error}); try again") from None
            time = now()
            return {name: one.aged(time - at) for name, (one, at) in self._known.items()}

    async def close(self) -> None:
        self._closed = True
        await self._hang_up()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _hang_up(self) -> None:
        self._channel = None
        await self._link.aclose()

    async def _dial(self) -> Channel:
        await self._hang_up()
        if not self._closed:
            self._channel = await self._link.enter_async_context(inspecting(self._seeker))
        if self._closed or self._channel is None:
            await self._hang_up()
            raise Closed("the metadata store is closed (make a new one)")
        self._start_afresh()
        return self._channel

    def _start_afresh(self) -> None:
        self._earlier, self._known = self._earlier | self._known, {}
        self._fetched = self._whole_at = 0

    async def _converse(self, channel: Channel, writes: Sequence[Entry]) -> None:
        rest, copies, more = list(writes), 0, True
        refusal: LimitExceeded | None = None
        while rest or more:
            page = first_page(rest)
            del rest[: len(page)]
            sync = Sync(self._fetched, page, [], more=bool(rest or copies))
            try:
                answer = await channel.ask(to_exchange(sync), Synced)
            except LimitExceeded as error:
                refusal, more = refusal or error, False  # later writes may still fit
                continue
            copies = copies if sync.more else answer.copies
            more = self._take(answer)
        if refusal:
            raise refusal
        self.copies, self._earlier, self._whole_at = copies, {}, self._fetched

    def _take(self, answer: Synced) -> bool:
        """Whether there is more to fetch."""
        if 0 < self._whole_at < answer.forgotten:
            self._start_afresh()
            return True
        time = now()
        for entry in answer.entries:
            old, _ = self._known.get(entry.name) or self._earlier.get(entry.name) or (entry, 0)
            value = old.value if old.value == entry.value else entry.value
            same = Entry(entry.name, entry.version, value, entry.lifetime_s)
            self._known[entry.name] = same, time - entry.age_s
        for tombstone in answer.tombstones:
            self._known.pop(tombstone.name, None)
        self._fetched = answer.until
        return answer.more
