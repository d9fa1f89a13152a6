"""Subscribing from blocking programs."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

from nexusnotify.client import receiver, subscription
from nexusnotify.client.connection import NodeArgument
from nexusnotify.client.subscription import Callback, GapCallback
from nexusnotify.errors import Closed, InvalidArgument, NexusNotifyError
from nexusnotify.limits import check_timeout
from nexusnotify.model import Gap, Notification
from nexusnotify.settings import DEFAULT_CONNECT_TIMEOUT_S
from nexusnotify.sync import runner


class Subscription:
    """As `nexusnotify.Subscription`. A callback runs on a thread of the subscription's own."""

    def __init__(
        self,
        inner: subscription.Subscription,
        callback: Callback | None,
        on_end: Callable[["Subscription"], None],
    ) -> None:
        self._inner = inner
        self._ready = inner._ready
        self._on_end = on_end
        self._caller: threading.Thread | None = None
        if callback:
            self._caller = threading.Thread(
                target=self._run_callbacks, args=(callback,), name=repr(inner), daemon=True
            )
            self._caller.start()

    def receive(self, timeout: float | None = None) -> Notification:
        if self._ready and not self._caller:
            try:
                return self._ready.pop()
            except IndexError:
                pass  # another thread took it
        return self._take(1, timeout)[0]

    def receive_many(self, max: int = 1000, timeout: float | None = None) -> list[Notification]:
        subscription.check_max(max)
        taken, inbox = self._take(max, timeout), self._inner._inbox
        while len(taken) < max and runner.call(inbox.top_up):
            taken += inbox.take(max - len(taken))
        return taken

    def unsubscribe(self) -> None:
        runner.run(self._inner.unsubscribe())
        self._join()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Notification:
        try:
            return self.receive()
        except Closed:
            raise StopIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.unsubscribe()

    def __repr__(self) -> str:
        return repr(self._inner)

    def _take(self, count: int, timeout: float | None) -> list[Notification]:
        """Gaps are reported on the calling thread, so that `on_gap` may block and call us."""
        if self._caller and self._caller is not threading.current_thread():
            raise InvalidArgument(subscription.HAS_CALLBACK)
        inner, timeout = self._inner, check_timeout(timeout)
        deadline = None if timeout is None else runner.loop().time() + timeout
        while not (taken := inner._inbox.take(count)):
            gap = runner.run(inner._wait(deadline, timeout))
            if gap:
                self._call(inner._on_gap or inner._warn, gap)
        return taken

    def _run_callbacks(self, callback: Callback) -> None:
        while True:
            try:
                (notification,) = self._take(1, None)
            except NexusNotifyError:
                return
            self._call(callback, notification)

    def _call(self, callback: Callable[[Any], object], item: Notification | Gap) -> None:
        try:
            result = callback(item)
            if result is not None and inspect.iscoroutine(result):
                asyncio.run(result)
        except Exception:
            self._inner._log_failure(item)

    def _join(self) -> None:
        self._on_end(self)
        if self._caller and self._caller is not threading.current_thread():
            self._caller.join(subscription.CALLBACK_GRACE_S)


class NotificationReceiver:
    """As `nexusnotify.NotificationReceiver`."""

    def __init__(
        self,
        node: NodeArgument = None,
        *,
        buffer_bytes: int = receiver.DEFAULT_BUFFER_BYTES,
        connect_timeout: float | None = DEFAULT_CONNECT_TIMEOUT_S,
    ) -> None:
        self._receiver = receiver.NotificationReceiver(
            node, buffer_bytes=buffer_bytes, connect_timeout=connect_timeout
        )
        self._subscriptions: set[Subscription] = set()

    @property
    def connected(self) -> bool:
        return self._receiver.connected

    def subscribe(
        self,
        pattern: str | Sequence[str],
        callback: Callback | None = None,
        *,
        on_gap: GapCallback | None = None,
    ) -> Subscription:
        subscription.check_callbacks(callback=callback)
        runner.close_at_exit(self.close, rank=1)
        inner = runner.run(self._receiver.subscribe(pattern, on_gap=on_gap))
        made = Subscription(inner, callback, self._subscriptions.discard)
        self._subscriptions.add(made)
        return made

    def close(self) -> None:
        runner.was_closed(self.close)
        runner.run(self._receiver.close())
        for made in list(self._subscriptions):
            made._join()

    def __enter__(self) -> Self:
        runner.run(self._receiver.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
