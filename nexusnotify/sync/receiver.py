"""Subscribing from blocking programs."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nexusnotify import receiver
from nexusnotify.client import subscription
from nexusnotify.client.closing import CLOSE_TIMEOUT_S
from nexusnotify.client.consumer import Callback, GapCallback, acting_for
from nexusnotify.client.reading.watchdog import QoSCallback
from nexusnotify.client.receiver import DEFAULT_BUFFER_BYTES
from nexusnotify.client.seeking import NodeArgument
from nexusnotify.limits import check_timeout
from nexusnotify.model import QoS
from nexusnotify.predict.tolerances import Tolerance
from nexusnotify.settings import DEFAULT_CONNECT_TIMEOUT_S, DEFAULT_IDLE_S, DEFAULT_MAX_STATE
from nexusnotify.sync import runner
from nexusnotify.sync.subscription import (
    Observation,
    Query,
    Subscription,
    call_plainly,
    current_taker,
)

if TYPE_CHECKING:
    from nexusnotify.spatial.detector import Detector

S = TypeVar("S", bound=Subscription)


class NotificationReceiver:
    """As `nexusnotify.NotificationReceiver`."""

    def __init__(
        self,
        node: NodeArgument = None,
        *,
        buffer_bytes: int = DEFAULT_BUFFER_BYTES,
        cluster: str | None = None,
        secret: str | None = None,
        token: str | None = None,
        connect_timeout: float | None = DEFAULT_CONNECT_TIMEOUT_S,
    ) -> None:
        self._receiver = receiver.NotificationReceiver(
            node,
            buffer_bytes=buffer_bytes,
            cluster=cluster,
            secret=secret,
            token=token,
            connect_timeout=connect_timeout,
        )

    @property
    def connected(self) -> bool:
        return self._receiver.connected

    def subscribe(
        self,
        pattern: str | Sequence[str],
        callback: Callback | None = None,
        *,
        start: str = "now",
        checkpoint: str | os.PathLike[str] | None = None,
        shard: tuple[int, int] | None = None,
        where: str | None = None,
        area: Any = None,
        relation: str = "intersects",
        crs: str | None = None,
        units: Mapping[str, str] | None = None,
        tolerance: Mapping[str, Tolerance] | None = None,
        qos: QoS | None = None,
        on_gap: GapCallback | None = None,
        on_qos_lost: QoSCallback | None = None,
        on_qos_restored: QoSCallback | None = None,
    ) -> Subscription:
        subscription.check_callbacks(
            callback=callback, on_qos_lost=on_qos_lost, on_qos_restored=on_qos_restored
        )
        opening = self._receiver.subscribe(
            pattern,
            start=start,
            checkpoint=checkpoint,
            shard=shard,
            where=where,
            area=area,
            relation=relation,
            crs=crs,
            units=units,
            tolerance=tolerance,
            qos=qos,
            on_gap=on_gap,
            on_qos_lost=_on_a_thread(on_qos_lost),
            on_qos_restored=_on_a_thread(on_qos_restored),
        )
        return self._open(Subscription, opening, callback)

    def observe(
        self,
        pattern: str | Sequence[str],
        detector: "Detector",
        callback: Callback | None = None,
        *,
        start: str = "now",
        checkpoint: str | os.PathLike[str] | None = None,
        shard: tuple[int, int] | None = None,
        where: str | None = None,
        units: Mapping[str, str] | None = None,
        lateness: float = 0,
        on_gap: GapCallback | None = None,
    ) -> Observation:
        subscription.check_callbacks(callback=callback)
        opening = self._receiver.observe(
            pattern,
            detector,
            start=start,
            checkpoint=checkpoint,
            shard=shard,
            where=where,
            units=units,
            lateness=lateness,
            on_gap=on_gap,
        )
        return self._open(Observation, opening, callback)

    def query(
        self,
        sql: str,
        callback: Callback | None = None,
        *,
        start: str = "now",
        checkpoint: str | os.PathLike[str] | None = None,
        shard: tuple[int, int] | None = None,
        area: Any = None,
        relation: str = "intersects",
        crs: str | None = None,
        units: Mapping[str, str] | None = None,
        lateness: float = 0,
        idle: float = DEFAULT_IDLE_S,
        processing_time: bool = False,
        max_state: int = DEFAULT_MAX_STATE,
        on_gap: GapCallback | None = None,
        on_late: Callback | None = None,
    ) -> Query:
        subscription.check_callbacks(callback=callback)
        opening = self._receiver.query(
            sql,
            start=start,
            checkpoint=checkpoint,
            shard=shard,
            area=area,
            relation=relation,
            crs=crs,
            units=units,
            lateness=lateness,
            idle=idle,
            processing_time=processing_time,
            max_state=max_state,
            on_gap=on_gap,
            on_late=on_late,
        )
        return self._open(Query, opening, callback)

    def presence(
        self, pattern: str | Sequence[str], callback: Callback | None = None
    ) -> Subscription:
        subscription.check_callbacks(callback=callback)
        return self._open(Subscription, self._receiver.presence(pattern), callback)

    def close(self, timeout: float | None = CLOSE_TIMEOUT_S) -> int:
        return runner.run(self._receiver._close(check_timeout(timeout), current_taker()))

    def __enter__(self) -> Self:
        runner.run(self._receiver.__aenter__())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        runner.run(self._receiver._close(CLOSE_TIMEOUT_S, current_taker(), is_clean=kind is None))

    def _open(
        self,
        kind: type[S],
        opening: Coroutine[Any, Any, subscription.Subscription],
        callback: Callback | None,
    ) -> S:
        return kind(runner.run(opening), callback)


def _on_a_thread(callback: QoSCallback | None) -> QoSCallback | None:
    """So that it may block, and call us. One that is stuck does not hold up the exit."""
    if callback is None:
        return None

    async def call(reason: str) -> None:
        outcome: Future[None] = Future()
        task = asyncio.current_task()

        def run() -> None:
            acting_for.set(task)
            try:
                call_plainly(callback, reason)
            except Exception as error:
                outcome.set_exception(error)
            else:
                outcome.set_result(None)

        outcome.set_running_or_notify_cancel()
        threading.Thread(target=run, name="nexusnotify qos", daemon=True).start()
        await asyncio.wrap_future(outcome)

    return call
