"""Calls a subscription's callbacks on the event loop, one at a time."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from nexusnotify.client.consumer import Callback, Consumer
from nexusnotify.client.time_slice import UNLIMITED, TimeSlice
from nexusnotify.errors import NexusNotifyError
from nexusnotify.model import Gap, Notification
from nexusnotify.tasks import log

Unfinished = tuple[Awaitable[object], Notification | Gap]  # what a callback returned, and for what
_EXITS = SystemExit, KeyboardInterrupt


class Caller:
    """Its task works off the queue, awaits what callbacks return, and sees to the end.

    Meanwhile a plain callback is called as its rows arrive. Waking the task would
    cost more than all the rest of a delivery.
    """

    __slots__ = ("_call_on_arrival", "_callback", "_consumer", "_context", "_inbox", "_unfinished")

    def __init__(self, consumer: Consumer, callback: Callback) -> None:
        self._consumer, self._inbox, self._callback = consumer, consumer.inbox, callback
        self._context = contextvars.copy_context()  # the subscriber's, whoever makes the call
        self._unfinished: Unfinished | None = None
        self._call_on_arrival: Callable[[], bool] | None = None
        if self._inbox.is_direct and not inspect.iscoroutinefunction(callback):
            arguments = self, callback, self._inbox.ready, consumer.table.arrival_slice
            self._call_on_arrival = partial(self._context.run, Caller._call, *arguments)

    def start(self) -> None:
        task = asyncio.get_running_loop().create_task(self._run(), context=self._context)
        task.add_done_callback(_note_exit)
        self._consumer.caller, self._consumer.restart_caller = task, self.start

    async def _run(self) -> None:
        consumer, inbox, time_slice = self._consumer, self._inbox, self._consumer.table.time_slice
        inbox.call = self._call_on_arrival
        try:
            while True:
                if self._unfinished:
                    unfinished, self._unfinished = self._unfinished, None
                    await finish(consumer, *unfinished)
                    inbox.call = self._call_on_arrival
                elif time_slice.clock() >= time_slice.ends_at:
                    await time_slice.renew()
                    continue
                elif consumer.ready:
                    self._call(self._callback, consumer.ready, time_slice)
                elif isinstance(found := consumer.poll(1), Gap):
                    callback, gap = consumer.report_of(found)
                    self._call(callback, [gap], UNLIMITED)
                elif found:
                    self._call(self._callback, found, UNLIMITED)
                else:
                    await consumer.wait(None)
                if not self._unfinished:
                    consumer.ask_for_more()
        except NexusNotifyError:
            pass
        except _EXITS:
            consumer.restart_caller = None
            raise
        finally:
            inbox.call = None
            self._abandon()
            consumer.close_checkpoint()

    def _call(
        self, callback: Callable[[Any], object], items: list[Any], time_slice: TimeSlice
    ) -> bool:
        """With each of the items, last first. False if it has left something for the task."""
        while items:
            if time_slice.clock() >= time_slice.ends_at:
                return False
            item = items.pop()
            try:
                result = callback(item)
                if result is None or not inspect.isawaitable(result):
                    continue
            except _EXITS as error:
                result = _raising(error)  # on arrival, it would only close the link
            except BaseException as error:
                self._consumer.callback_failed(item, error)
                continue
            self._unfinished, self._inbox.call = (result, item), None
            return False
        return True

    def _abandon(self) -> None:
        """The task was cancelled just as it was left a call to await."""
        unfinished, self._unfinished = self._unfinished, None
        if unfinished:
            self._consumer.was_cut_off = True
            if inspect.iscoroutine(unfinished[0]):
                unfinished[0].close()


async def _raising(error: BaseException) -> None:
    raise error


def _note_exit(task: asyncio.Task[None]) -> None:
    """A callback's `sys.exit` has left the loop already, so asyncio need not log it too."""
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, _EXITS):
        log.error("a subscription's callbacks have stopped", exc_info=error)


async def finish(consumer: Consumer, result: Awaitable[object], item: Notification | Gap) -> None:
    """Await what a callback has returned."""
    try:
        await result
    except (*_EXITS, GeneratorExit):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            consumer.was_cut_off = True
            raise
        consumer.callback_failed(item, error)
