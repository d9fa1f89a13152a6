"""Calls a subscription's callbacks on the event loop, one at a time."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from nexusnotify.client.consumer import Callback, Consumer
from nexusnotify.client.dispatcher import note_exit
from nexusnotify.errors import NexusNotifyError
from nexusnotify.model import Gap, Notification

Unfinished = tuple[Awaitable[object], Notification | Gap]  # what a callback returned, and for what


class Caller:
    """Its task awaits what callbacks return, and sees to the end.

    While that task sleeps, the receiver's dispatcher makes the calls of a plain callback.
    """

    __slots__ = (
        *("_callback", "_consumer", "_context", "_dispatch", "_inbox", "_time_slice"),
        *("_unfinished", "_went_on", "is_due"),
    )

    def __init__(self, consumer: Consumer, callback: Callback) -> None:
        self._consumer, self._callback = consumer, callback
        self._inbox, self._time_slice = consumer.inbox, consumer.table.time_slice
        self._context = contextvars.copy_context()  # the subscriber's, whoever makes the call
        self._unfinished: Unfinished | None = None
        self._went_on = self.is_due = False
        is_async = inspect.iscoroutinefunction(callback)
        self._dispatch = None if is_async else partial(consumer.table.dispatcher.add, self)

    def start(self) -> None:
        task = asyncio.get_running_loop().create_task(self._run(), context=self._context)
        task.add_done_callback(note_exit)
        self._consumer.caller, self._consumer.restart_caller = task, self.start

    def step(self) -> None:
        if not self._inbox.dispatch:
            return  # the task has taken over
        try:
            has_more = self._context.run(self._call_some)
        except NexusNotifyError:
            return  # the subscription has ended, which wakes the task
        except BaseException:
            assert self._consumer.caller
            self._inbox.dispatch = self._consumer.restart_caller = None
            self._consumer.caller.cancel()
            raise
        if self._unfinished:
            self.wake()
        elif has_more:
            # It gets a second slice to finish its batch in. Half-read batches that wait for their
            # next turn would keep the garbage collector busy.
            self._went_on = self._inbox.has_decoded and not self._went_on
            self._consumer.table.dispatcher.put_back(self, first=self._went_on)

    def wake(self) -> None:
        self._inbox.dispatch = None
        self._inbox.changed.notify()

    async def _run(self) -> None:
        consumer, inbox, time_slice = self._consumer, self._inbox, self._time_slice
        try:
            while True:
                if self._unfinished:
                    unfinished, self._unfinished = self._unfinished, None
                    await finish(consumer, *unfinished)
                    consumer.ask_for_more()
                elif time_slice.clock() >= time_slice.ends_at:
                    await time_slice.renew()
                elif not self._call_some():
                    inbox.dispatch = self._dispatch
                    await consumer.wait(None)
                    inbox.dispatch = None
        except NexusNotifyError:
            pass
        except (SystemExit, KeyboardInterrupt):
            consumer.restart_caller = None
            raise
        finally:
            inbox.dispatch = None
            self._abandon()
            consumer.close_checkpoint()

    def _call_some(self) -> bool:
        """Until a batch or the time slice ends, or a call must be awaited. True if more is due."""
        consumer, inbox, time_slice = self._consumer, self._inbox, self._time_slice
        ready, keeper = consumer.ready, consumer.keeper
        callback: Callable[[Any], object]
        while True:
            if ready:
                callback, item = self._callback, ready.pop()
            elif not (found := consumer.poll(1)):
                return False
            elif isinstance(found, Gap):
                callback, item = consumer.report_of(found)
            else:
                callback, item = self._callback, found[0]
            try:
                result = callback(item)
            except (Exception, asyncio.CancelledError) as error:
                consumer.callback_failed(item, error)
            else:
                if result is not None and inspect.isawaitable(result):
                    self._unfinished = result, item
                    return True
            if keeper:
                consumer.ask_for_more()
            if not (inbox.ready or inbox.has_queue):
                return False
            if not (ready or inbox.has_decoded) or time_slice.clock() >= time_slice.ends_at:
                return True

    def _abandon(self) -> None:
        """The task was cancelled just as the dispatcher handed it a call."""
        unfinished, self._unfinished = self._unfinished, None
        if unfinished:
            self._consumer.was_cut_off = True
            if inspect.iscoroutine(unfinished[0]):
                unfinished[0].close()


async def finish(consumer: Consumer, result: Awaitable[object], item: Notification | Gap) -> None:
    """Await what a callback has returned."""
    try:
        await result
    except (Exception, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            consumer.was_cut_off = True
            raise
        consumer.callback_failed(item, error)
