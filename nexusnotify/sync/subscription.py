"""Reading a subscription from blocking programs."""

import asyncio
import contextlib
import inspect
import sys
import threading
from collections.abc import Callable, Coroutine
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from nexusnotify.client import subscription
from nexusnotify.client.closing import acting_for
from nexusnotify.client.executors import outlast_shutdown
from nexusnotify.client.subscription import Callback
from nexusnotify.errors import Closed, InvalidArgument, NexusNotifyError
from nexusnotify.limits import check_timeout
from nexusnotify.model import Gap, Notification
from nexusnotify.sync import runner

if TYPE_CHECKING:
    from nexusnotify.client.derived.subscription import DerivedSubscription
    from nexusnotify.client.observing import observation
    from nexusnotify.query import subscription as query


class Subscription:
    """As `nexusnotify.Subscription`. A callback runs on a thread of the subscription's own."""

    def __init__(self, inner: subscription.Subscription, callback: Callback | None) -> None:
        self._inner = inner
        self._ready = [] if callback else inner._ready
        self._caller: threading.Thread | None = None
        if callback:
            arguments = callback, runner.call(inner._call_back_on_thread)
            self._caller = threading.Thread(
                target=self._run_callbacks, args=arguments, name=repr(inner), daemon=True
            )
            self._caller.start()

    @property
    def cursor(self) -> str:
        return runner.call(lambda: self._inner.cursor)

    def receive(self, timeout: float | None = None) -> Notification:
        if self._ready:
            try:
                return self._ready.pop()
            except IndexError:
                pass  # another thread took it
        return self._take(1, timeout)[0]

    def receive_many(self, max: int = 1000, timeout: float | None = None) -> list[Notification]:
        subscription.check_max(max)
        taken = self._take(max, timeout)
        while len(taken) < max and runner.call(self._inner._inbox.top_up):
            taken += self._pop(max - len(taken))
        return taken

    def estimate(
        self,
        field: str,
        key: str | None = None,
        *,
        event: str | None = None,
        source: str | None = None,
        time: datetime | None = None,
    ) -> float | None:
        return runner.call(
            lambda: self._inner.estimate(field, key, event=event, source=source, time=time)
        )

    def move(self, area: Any) -> None:
        runner.run(self._inner.move(area))

    def unsubscribe(self) -> None:
        runner.run(self._inner._close(current_taker(), drain=False, says=False))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Notification:
        try:
            return self._ready.pop()
        except IndexError:
            pass
        try:
            return self.receive()
        except Closed:
            raise StopIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        runner.run(self._inner._close(current_taker(), drain=kind is None, says=True))

    def __repr__(self) -> str:
        return repr(self._inner)

    def _take(self, count: int, timeout: float | None) -> list[Notification]:
        """Gaps are reported on the calling thread, so that `on_gap` may block and call us."""
        if self._inner._caller and self._caller is not threading.current_thread():
            raise InvalidArgument(subscription.HAS_CALLBACK)
        inner, timeout = self._inner, check_timeout(timeout)
        deadline = None if timeout is None else runner.now() + timeout
        while True:
            if inner._keeper and not inner._error:
                inner._keeper.asked(on_loop=False)
            taken = self._pop(count)
            if taken:
                return taken
            if not inner._closed and inner._inbox.has_queue and runner.call(inner._inbox.top_up):
                continue
            gap = runner.run(inner._wait(deadline, timeout))
            if gap:
                if not self._caller:
                    inner._raise_if_inconvertible(gap)
                self._call(*inner._report_of(gap))

    def _pop(self, count: int) -> list[Notification]:
        inbox, keeper = self._inner._inbox, self._inner._keeper
        if keeper is None:
            return inbox.take(count)
        with keeper.lock:
            taken = inbox.take(count)
            keeper.in_hand += taken
        self._inner._taker = threading.current_thread()
        return taken

    def _run_callbacks(self, callback: Callback, stand_in: asyncio.Future[None]) -> None:
        acting_for.set(stand_in)
        ready = self._inner._ready
        with contextlib.suppress(NexusNotifyError):
            while True:
                try:
                    one = ready.pop()
                except IndexError:
                    one = None
                self._call(callback, one or self._take(1, None)[0])
        runner.call(self._inner._thread_ended)

    def _call(self, callback: Callable[[Any], object], item: Notification | Gap) -> None:
        try:
            call_plainly(callback, item)
        except BaseException as error:
            if not self._caller and not isinstance(error, Exception):
                raise  # Ctrl-C, on the application's own thread
            runner.call(partial(self._inner._callback_failed, item, error))


class _Derived(Subscription):
    _inner: "DerivedSubscription"

    def finish(self) -> None:
        runner.run(self._inner.finish())


class Observation(_Derived):
    """As what the async `observe` returns. The detector runs on the library's thread."""

    _inner: "observation.Observation"

    @property
    def event(self) -> str:
        return self._inner.event

    @property
    def skipped(self) -> dict[str, int]:
        return self._inner.skipped


class Query(_Derived):
    """As what the async `query` returns."""

    _inner: "query.Query"

    @property
    def event(self) -> str:
        return self._inner.event

    @property
    def late(self) -> int:
        return self._inner.late


def current_taker() -> object:
    """This thread, unless an exception on its way says that it has not dealt with its last item."""
    return None if sys.exception() else threading.current_thread()


def call_plainly(callback: Callable[[Any], object], argument: object) -> None:
    result = callback(argument)
    if result is not None and inspect.iscoroutine(result):
        asyncio.run(_even_at_exit(result))


async def _even_at_exit(work: Coroutine[Any, Any, object]) -> None:
    outlast_shutdown(asyncio.get_running_loop())
    await work
