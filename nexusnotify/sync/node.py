"""An embedded node for blocking programs."""

from collections.abc import Sequence
from typing import Any, Self

from nexusnotify.settings import NodeSettings
from nexusnotify.sync import runner


class NotificationNode:
    """As `nexusnotify.NotificationNode`. Use `with`, or `start` and `close`."""

    def __init__(
        self,
        listen: str | Sequence[str] = (),
        join: str | Sequence[str] = (),
        discovery: bool = False,
        *,
        advertise: str | Sequence[str] = (),
        multicast: bool = NodeSettings.multicast,
        mdns: bool = NodeSettings.mdns,
        max_ttl: int = NodeSettings.max_ttl,
        secret: str | None = None,
        cluster: str | None = None,
        insecure: bool = NodeSettings.insecure,
        memory_bytes: int = NodeSettings.memory_bytes,
        retention: float = NodeSettings.retention,
        lease: float = NodeSettings.lease,
        heartbeat: float = NodeSettings.heartbeat,
        max_fanout: int = NodeSettings.max_fanout,
        compute: bool = NodeSettings.compute,
        callback_hosts: str | Sequence[str] = (),
        http_names: str | Sequence[str] = (),
        tls_certificate: str | None = None,
        tls_key: str | None = None,
        behind_proxy: bool = NodeSettings.behind_proxy,
    ) -> None:
        from nexusnotify.node import node  # which programs that are only clients never load

        self._node = node.NotificationNode(
            listen,
            join,
            discovery,
            advertise=advertise,
            multicast=multicast,
            mdns=mdns,
            max_ttl=max_ttl,
            secret=secret,
            cluster=cluster,
            insecure=insecure,
            memory_bytes=memory_bytes,
            retention=retention,
            lease=lease,
            heartbeat=heartbeat,
            max_fanout=max_fanout,
            compute=compute,
            callback_hosts=callback_hosts,
            http_names=http_names,
            tls_certificate=tls_certificate,
            tls_key=tls_key,
            behind_proxy=behind_proxy,
        )
        self._local_url = self._node._local_url

    @property
    def id(self) -> str:
        return self._node.id

    @property
    def urls(self) -> list[str]:
        return self._node.urls

    def status(self) -> dict[str, Any]:
        return runner.call(self._node.status)

    def start(self) -> None:
        runner.run(self._node.start())

    def close(self) -> None:
        runner.run(self._node.close())

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return repr(self._node)
