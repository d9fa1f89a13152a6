"""Publishing from blocking programs."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Self

from nexusnotify.client import source
from nexusnotify.client.seeking import NodeArgument
from nexusnotify.limits import check_timeout
from nexusnotify.model import FlushResult, QoS
from nexusnotify.settings import DEFAULT_CONNECT_TIMEOUT_S, DEFAULT_HOLD_S
from nexusnotify.sync import runner


class NotificationSource:
    """As `nexusnotify.NotificationSource`. One that is left open is closed at exit."""

    def __init__(
        self,
        node: NodeArgument = None,
        *,
        name: str | None = None,
        buffer_bytes: int = source.DEFAULT_BUFFER_BYTES,
        hold: float = DEFAULT_HOLD_S,
        when_full: source.WhenFull = "wait",
        cluster: str | None = None,
        secret: str | None = None,
        token: str | None = None,
        connect_timeout: float | None = DEFAULT_CONNECT_TIMEOUT_S,
    ) -> None:
        self._source = source.NotificationSource(
            node,
            name=name,
            buffer_bytes=buffer_bytes,
            hold=hold,
            when_full=when_full,
            cluster=cluster,
            secret=secret,
            token=token,
            connect_timeout=connect_timeout,
        )
        self._closes_at_exit: object = None

    @property
    def id(self) -> str:
        return self._source.id

    @property
    def connected(self) -> bool:
        return self._source.connected

    def advertise(self, event: str, *, qos: QoS | None = None, local: bool = False) -> None:
        runner.run(self._used().advertise(event, qos=qos, local=local))

    def unadvertise(self, event: str) -> None:
        runner.run(self._used().unadvertise(event))

    def publish(
        self,
        event: str,
        data: Any = None,
        *,
        key: str | None = None,
        time: datetime | None = None,
        headers: Mapping[str, str] | None = None,
        lifetime: float | None = None,
        timeout: float | None = None,
    ) -> None:
        inner = self._source
        outbox = inner._outbox
        if timeout is not None:
            timeout = check_timeout(timeout)
        with outbox.lock:
            row = inner._row(event, data, key, time, headers, lifetime, runner.now)
            is_first = not outbox.values
            if is_first:
                outbox.begun_at = runner.now()
            added = inner._add(row)
        if not added:
            runner.run(self._used()._publisher.put(row, timeout))
        elif is_first:
            runner.loop().call_soon_threadsafe(inner._publisher.send_open_batch)

    def flush(self, timeout: float | None = None) -> FlushResult:
        return runner.run(self._used().flush(timeout))

    def has_receivers(self, event: str) -> bool:
        return runner.run(self._used().has_receivers(event))

    def close(self, timeout: float | None = None) -> FlushResult:
        runner.was_closed(self.close)
        return runner.run(self._source.close(timeout))

    def __enter__(self) -> Self:
        runner.run(self._used().__aenter__())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        runner.was_closed(self.close)
        runner.run(self._source.__aexit__(kind))

    def _used(self) -> source.NotificationSource:
        publisher = self._source._publisher
        if publisher is not self._closes_at_exit and not publisher.closing:
            self._closes_at_exit = publisher  # after a fork there is a new one
            runner.close_at_exit(self.close, rank=0)
        return self._source
