"""The latest values or a history in pages, for a caller who may never get a page that was sent."""

import asyncio
import re
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from nexusnotify import Gap, Incomplete, LimitExceeded, Notification
from nexusnotify.limits import MIB, quoted
from nexusnotify.tasks import now
from nexusnotify_transports.gateway import polls
from nexusnotify_transports.gateway.past import Past, refusal
from nexusnotify_transports.soap import items
from nexusnotify_transports.soap.faults import Fault

MAX_ANSWERS = 200
MAX_TOKEN_ANSWERS = 50
KEPT_S = 60.0
FULL_PAGE_BYTES = 2 * MIB

Fields = dict[str, Any]


class _Answer:
    """A continuation is its id and a count of items, so that a repeat gives the same ones."""

    def __init__(self, token: str, past: Past, *, is_partial: bool) -> None:
        self.id, self.token = secrets.token_hex(16), token
        self.turn = asyncio.Lock()
        self.is_read = False  # its last page has been given, but may be asked for again
        self.timer: asyncio.TimerHandle | None = None
        self._past, self._is_partial = past, is_partial
        self._items: list[Notification | Gap] = []
        self._passed = 0  # how many came before those
        self._has_ended = self._has_gap = False

    def reaches(self, offset: int) -> bool:
        return 0 <= offset - self._passed <= len(self._items)

    async def page(self, offset: int, limit: int) -> Fields:
        """It may be empty and still go on, if finding more takes long."""
        del self._items[: offset - self._passed]
        self._passed, deadline = offset, now() + polls.DEFAULT_TIMEOUT_S
        page: Fields = {"gap": [], "notification": []}
        count = size_bytes = 0
        while await self._has(count, deadline) and count < limit and size_bytes < FULL_PAGE_BYTES:
            if isinstance(item := self._items[count], Notification):
                page["notification"].append(fields := items.notification_fields(item))
                size_bytes += _size_bytes(fields)
            elif self._is_partial:
                self._has_gap = True
                page["gap"].append(items.gap_fields(item))
            else:
                raise refusal(item)
            count += 1
        self.is_read = self._has_ended and count == len(self._items)
        page["continuation"] = None if self.is_read else f"{self.id}.{offset + count}"
        return page | {"complete": self.is_read and not self._has_gap}

    async def _has(self, index: int, deadline: float) -> bool:
        if index == len(self._items) and not self._has_ended:
            limit = asyncio.timeout_at(deadline)
            try:
                async with limit:
                    part = await self._past.next()
            except TimeoutError:
                if not limit.expired():
                    raise
                return False
            self._has_ended = part is None
            self._items += [part] if isinstance(part, Gap) else part or ()
        return index < len(self._items)


class PastPages:
    """The answers that have more than one page. Each belongs to the token that asked."""

    def __init__(self) -> None:
        self._answers: dict[str, _Answer] = {}
        self._beginning: Counter[str] = Counter()

    async def first(
        self, token: str, ask: Callable[[], Awaitable[Past]], limit: int, *, is_partial: bool
    ) -> Fields:
        self._make_room(token)
        self._beginning[token] += 1
        try:
            answer = _Answer(token, await ask(), is_partial=is_partial)
            page = await answer.page(0, limit)
        finally:
            self._beginning -= Counter([token])
        if not answer.is_read:
            self._answers[answer.id] = answer
            self._keep(answer)
        return page

    async def next(self, token: str, continuation: str, limit: int) -> Fields:
        parts = re.fullmatch(r"([0-9a-f]{32})\.([0-9]{1,18})", continuation)
        answer = self._answers.get(parts[1]) if parts else None
        if not (parts and answer and secrets.compare_digest(answer.token.encode(), token.encode())):
            raise _unknown(continuation)
        async with answer.turn:
            if answer.id not in self._answers or not answer.reaches(int(parts[2])):
                raise _unknown(continuation)
            self._keep(answer)
            try:
                return await answer.page(int(parts[2]), limit)
            except Incomplete:
                raise  # a repeat meets the same gap
            except Exception:
                self._drop(answer)  # a repeat might skip what failed
                raise
            finally:
                self._keep(answer)

    def close(self) -> None:
        for answer in list(self._answers.values()):
            self._drop(answer)

    def _keep(self, answer: _Answer) -> None:
        if answer.timer:
            answer.timer.cancel()
        if answer.id in self._answers:
            answer.timer = asyncio.get_running_loop().call_later(KEPT_S, self._drop, answer)

    def _drop(self, answer: _Answer) -> None:
        self._answers.pop(answer.id, None)
        if answer.timer:
            answer.timer.cancel()

    def _make_room(self, token: str) -> None:
        """Those that have been read to their end give way, the oldest first."""
        every = list(self._answers.values())
        own = [one for one in every if one.token == token]
        if token and len(own) + self._beginning[token] >= MAX_TOKEN_ANSWERS:
            holder, limit, answers = "token", MAX_TOKEN_ANSWERS, own
        elif len(every) + self._beginning.total() >= MAX_ANSWERS:
            holder, limit, answers = "node", MAX_ANSWERS, every
        else:
            return
        if not (read := next((one for one in answers if one.is_read), None)):
            raise LimitExceeded(
                f"this {holder} has {limit:,} answers about the past under way, which is the limit "
                f"(read them to their ends, or wait {KEPT_S:g} s for them to lapse)"
            )
        self._drop(read)


def _size_bytes(fields: Fields) -> int:
    """Roughly: in characters, and before escaping."""
    nested = (*fields.get("header", ()), *fields.get("unit", ()))
    own = sum(len(one) for one in fields.values() if isinstance(one, str | bytes))
    return own + sum(map(_size_bytes, nested))


def _unknown(continuation: str) -> Fault:
    return Fault(
        "UnknownContinuation",
        f"there is no page {quoted(continuation)} here: it has lapsed or been passed, or is of "
        "another node or token (ask again from the beginning)",
    )
