"""Virtual time: an event loop for each simulated process, all driven by one scheduler."""

import asyncio
import contextvars
import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Any, TypeVarTuple

Ts = TypeVarTuple("Ts")

# What each callback costs, so that no two things happen at the same time.
_STEP_S = 1e-6
# Adding a clock's offset rounds, and a timer must not seem to fire early.
_ROUNDING_S = 1e-9
_MAX_STEPS_WITHOUT_REST = 2_000_000

WALL_START = 1.8e9  # the true wall time at which every run begins


class Stuck(Exception):
    """The simulation cannot reach its end."""


@dataclass(frozen=True)
class Clock:
    """How a host keeps time."""

    tick_s: float = 0.0  # its clocks move in steps of this, and so are up to that much behind
    timer_error_s: float = 0.0  # its timers are late by this, or early, by a tick at most
    wall_error_s: float = 0.0  # its wall clock is ahead by this

    def wall_time(self, now: float) -> float:
        return _in_steps(WALL_START + now + self.wall_error_s, self.tick_s)


EXACT = Clock()


def _in_steps(time: float, tick_s: float) -> float:
    return math.floor(time / tick_s) * tick_s if tick_s else time


class Call:
    """Stands in for both of asyncio's handles, which cost three times as much."""

    __slots__ = ("_when", "action", "args", "context", "loop")

    def __init__(
        self,
        loop: "ProcessLoop",
        action: Callable[..., object],
        args: tuple[Any, ...],
        context: contextvars.Context | None,
        when: float = 0.0,
    ) -> None:
        self.loop = loop
        self.action: Callable[..., object] | None = action
        self.args = args
        self.context = context or loop.context
        self._when = when

    def cancel(self) -> None:
        self.action = None

    def cancelled(self) -> bool:
        return self.action is None

    def when(self) -> float:
        return self._when


class Scheduler:
    def __init__(self, on_error: Callable[["ProcessLoop", dict[str, Any]], None]) -> None:
        self.now = 0.0
        self.on_error = on_error
        self.ready: deque[Call] = deque()
        self._timers: list[tuple[float, int, Call]] = []
        self._order = itertools.count()

    def at(self, time: float, call: Call) -> None:
        heappush(self._timers, (time, next(self._order), call))

    def run(self, main: asyncio.Future[Any], until: float) -> None:
        ready, timers, steps = self.ready, self._timers, 0
        running = None
        try:
            while not main.done():
                if not ready:
                    if not timers or timers[0][0] > until:
                        raise Stuck(f"the run had not ended after {until:g} s")
                    self.now, steps = max(self.now, timers[0][0]), 0
                while timers and timers[0][0] <= self.now:
                    ready.append(heappop(timers)[2])
                steps += len(ready)
                if steps > _MAX_STEPS_WITHOUT_REST:
                    raise Stuck(f"{ready[0].loop.name} is busy for ever in {ready[0].action}")
                for _ in range(len(ready)):
                    call = ready.popleft()
                    action, loop = call.action, call.loop
                    if action is None:
                        continue
                    if loop.held is not None:
                        loop.held.append(call)
                        continue
                    if loop is not running:
                        asyncio._set_running_loop(running := loop)
                    self.now += _STEP_S
                    try:
                        call.context.run(action, *call.args)
                    except Exception as error:
                        self.on_error(loop, {"message": "a callback raised", "exception": error})
        finally:
            asyncio._set_running_loop(None)


class ProcessLoop(asyncio.BaseEventLoop):
    """Its clock is ahead of the scheduler's by `offset_s`, and it can be frozen."""

    def __init__(
        self, scheduler: Scheduler, name: str, offset_s: float, clock: Clock = EXACT
    ) -> None:
        super().__init__()
        self.set_debug(False)
        self.name = name
        self.context = contextvars.Context()
        self.held: list[Call] | None = None
        self.tasks: dict[asyncio.Task[Any], None] = {}
        self._scheduler = scheduler
        self._offset_s = offset_s
        self._tick_s, self._timer_error_s = clock.tick_s, clock.timer_error_s

    def freeze(self) -> None:
        if self.held is None:
            self.held = []

    def thaw(self) -> None:
        self._scheduler.ready.extend(self.held or ())
        self.held = None

    def time(self) -> float:
        return _in_steps(self._scheduler.now + self._offset_s, self._tick_s)

    def call_soon(self, callback: Callable[[*Ts], object], *args: *Ts, context: Any = None) -> Any:
        call = Call(self, callback, args, context)
        self._scheduler.ready.append(call)
        return call

    def call_at(
        self, when: float, callback: Callable[[*Ts], object], *args: *Ts, context: Any = None
    ) -> Any:
        call = Call(self, callback, args, context, when)
        time = when - self._offset_s + self._timer_error_s + _ROUNDING_S
        if self._tick_s:
            # Code that sets an early timer again would otherwise take a million steps a second.
            soonest = self._scheduler.now + self._tick_s / 8
            time = max(time, soonest) if when > self.time() else self._scheduler.now
        self._scheduler.at(time, call)
        return call

    def call_later(
        self, delay: float, callback: Callable[[*Ts], object], *args: *Ts, context: Any = None
    ) -> Any:
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def after(self, delay_s: float, action: Callable[..., object], *args: object) -> None:
        """As the hardware would call it, whatever the host's timers are like."""
        self._scheduler.at(self._scheduler.now + delay_s, Call(self, action, args, None))

    def create_task(self, coro: Any, *, name: Any = None, context: Any = None) -> Any:
        task = asyncio.Task(coro, loop=self, name=name, context=context or self.context.copy())
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        self._scheduler.on_error(self, context)

    def __del__(self) -> None:
        """It owns nothing of the operating system's, so it need not be closed."""
