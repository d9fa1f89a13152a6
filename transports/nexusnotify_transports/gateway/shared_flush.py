"""One flush at a time of a source, for all the calls that wait for it."""

import asyncio
import math
from collections import deque

from nexusnotify.client.shared_source import hold_open_batch, publisher_of
from nexusnotify.client.source import NotificationSource
from nexusnotify.errors import Closed, NexusNotifyError, Timeout
from nexusnotify.model import FlushResult
from nexusnotify.tasks import Tasks, now

FLUSH_WITHIN_S = 30.0
# In this many turns of the loop an answer leaves, and its caller's next request gets here. Without
# them busy callers split into groups, each of which needs a batch and a flush of its own.
_GATHERING_TURNS = 5
_CLOSED = (
    "the node closed before every subscription had the notifications; some may have them "
    "(send them again to another node)"
)

# The source's number that a call waits for, its deadline, and where it is told the outcome.
_Call = tuple[int, float, asyncio.Future[FlushResult]]


class SharedFlush:
    def __init__(self, source: NotificationSource) -> None:
        self._source = source
        self._flushed = -1  # the source's number up to which all is safe
        self._result = FlushResult(0, 0)
        self._waiting: deque[_Call] = deque()  # the earliest deadline first
        self._timer: asyncio.TimerHandle | None = None  # set for as long as it is flushing
        self._is_gathering = False
        self._tasks = Tasks()
        self._closed = False

    def reach(self, position: int) -> asyncio.Future[FlushResult]:
        """Done once a flush has covered this number. Cancelling it disturbs no other call."""
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[FlushResult] = loop.create_future()
        if position <= self._flushed:
            outcome.set_result(self._result)
        elif self._closed:
            outcome.set_exception(Closed(_CLOSED))
        else:
            deadline = loop.time() + FLUSH_WITHIN_S
            self._waiting.append((position, deadline, outcome))
            if not self._timer:
                self._expire_at(deadline)
                self._is_gathering = True
                self._tasks.spawn(self._flush())
            if self._is_gathering:
                hold_open_batch(self._source)
        return outcome

    async def close(self) -> None:
        """Calls that still wait raise `Closed`."""
        self._closed = True
        self._fail(Closed, _CLOSED)
        self._stop_timer()
        await self._tasks.stop()

    async def _flush(self) -> None:
        publisher = publisher_of(self._source)
        try:
            while self._waiting:
                self._is_gathering = True
                for _ in range(_GATHERING_TURNS):
                    await asyncio.sleep(0)
                self._is_gathering = False
                publisher.send_open_batch()
                position = publisher.outbox.published
                self._result = await self._source.flush()
                self._flushed = position
                self._answer()
        except NexusNotifyError as error:
            self._fail(type(error), f"the notifications may yet be delivered, but {error}")
        except Exception:
            self._fail(RuntimeError, "the flush failed")
            raise
        finally:
            self._stop_timer()

    def _answer(self) -> None:
        calls, self._waiting = self._waiting, deque()
        for call in calls:
            position, _, outcome = call
            if position > self._flushed:
                self._waiting.append(call)
            elif not outcome.done():
                outcome.set_result(self._result)

    def _fail(self, kind: type[Exception], text: str, due_by: float = math.inf) -> None:
        while self._waiting and self._waiting[0][1] <= due_by:
            *_, outcome = self._waiting.popleft()
            if not outcome.done():
                outcome.set_exception(kind(text))

    def _expire_at(self, deadline: float) -> None:
        self._timer = asyncio.get_running_loop().call_at(deadline, self._expire, deadline)

    def _expire(self, deadline: float) -> None:
        text = (
            "the notifications are published, but not every subscription had them within "
            f"the limit of {FLUSH_WITHIN_S:g} s, so a crash could still lose them (to wait "
            "again, repeat the call with the same Idempotency-Key or message id)"
        )
        self._fail(Timeout, text, max(deadline, now()))
        self._expire_at(self._waiting[0][1] if self._waiting else now() + FLUSH_WITHIN_S)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
