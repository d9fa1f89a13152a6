"""Reading a subscription from blocking programs."""

import asyncio
import contextlib
import inspect
import sys
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from nexusnotify.client import subscription
from nexusnotify.client.closing import close_one
from nexusnotify.client.consumer import Callback, acting_for
from nexusnotify.client.executors import outlast_shutdown
from nexusnotify.client.inner import consumer_of
from nexusnotify.errors import Closed, InvalidArgument, NexusNotifyError
from nexusnotify.limits import check_timeout
from nexusnotify.model import Gap, Notification
from nexusnotify.sync import runner
from nexusnotify.sync.signatures import arguments_of

if TYPE_CHECKING:
    from nexusnotify.processing.subscription import DerivedSubscription
    from nexusnotify.query import subscription as query
    from nexusnotify.spatial import observation


class Subscription:
    """As `nexusnotify.Subscription`. A callback runs on a thread of the subscription's own."""

    def __init__(self, inner: subscription.Subscription, callback: Callback | None) -> None:
        self._inner, self._consumer = inner, consumer_of(inner)
        self._ready = [] if callback else self._consumer.ready
        self._caller: threading.Thread | None = None
        if callback:
            stand_in = runner.call(self._thread_starts)
            self._caller = threading.Thread(
                target=self._run_callbacks, args=(callback, stand_in), name=repr(inner), daemon=True
            )
            self._caller.start()

    @property
    def cursor(self) -> str:
        return runner.call(self._consumer.cursor)

    def receive(self, timeout: float | None = None) -> Notification:
        if self._ready:
            try:
                return self._ready.pop()
            except IndexError:
                pass  # another thread took it
        return self._take(1, timeout)[0]

    def receive_many(self, max: int = 1000, timeout: float | None = None) -> list[Notification]:
        subscription.check_max(max)
        return self._take(max, timeout)

    @arguments_of(subscription.Subscription.estimate)
    def estimate(self, *arguments: Any, **options: Any) -> float | None:
        return runner.call(partial(self._inner.estimate, *arguments, **options))

    def move(self, area: Any) -> None:
        runner.run(self._inner.move(area))

    def unsubscribe(self) -> None:
        runner.run(close_one(self._consumer, current_taker(), drain=False, says=False))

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
        runner.run(close_one(self._consumer, current_taker(), drain=kind is None, says=True))

    def __repr__(self) -> str:
        return repr(self._inner)

    def _take(self, count: int, timeout: float | None) -> list[Notification]:
        """Gaps are reported on the calling thread, so that `on_gap` may block and call us."""
        consumer = self._consumer
        if consumer.caller and self._caller is not threading.current_thread():
            raise InvalidArgument(subscription.HAS_CALLBACK)
        timeout = check_timeout(timeout)
        deadline = None if timeout is None else runner.now() + timeout
        while True:
            consumer.ask_for_more(on_loop=False)
            found = consumer.poll(count, runner.call)
            if isinstance(found, Gap):
                self._call(*consumer.report_of(found))
            elif found:
                return found
            elif not runner.run(consumer.wait(deadline)):
                raise consumer.timed_out(timeout)

    def _run_callbacks(self, callback: Callback, stand_in: asyncio.Future[None]) -> None:
        acting_for.set(stand_in)
        ready = self._consumer.ready
        with contextlib.suppress(NexusNotifyError):
            while True:
                try:
                    one = ready.pop()
                except IndexError:
                    one = None
                self._call(callback, one or self._take(1, None)[0])
        runner.call(partial(self._thread_ended, stand_in))

    def _thread_starts(self) -> asyncio.Future[None]:
        self._consumer.caller = runner.loop().create_future()
        return self._consumer.caller

    def _thread_ended(self, stand_in: asyncio.Future[None]) -> None:
        self._consumer.close_checkpoint()
        if not stand_in.done():
            stand_in.set_result(None)

    def _call(self, callback: Callable[[Any], object], item: Notification | Gap) -> None:
        try:
            call_plainly(callback, item)
        except BaseException as error:
            if not self._caller and not isinstance(error, Exception):
                raise  # Ctrl-C, on the application's own thread
            runner.call(partial(self._consumer.callback_failed, item, error))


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

    def finish(self, *, incomplete: bool = False) -> None:
        runner.run(self._inner.finish(incomplete=incomplete))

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
