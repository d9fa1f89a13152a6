"""A node's settings. The command's flags derive from these fields."""

from dataclasses import dataclass, field

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import (
    MAX_NAME_BYTES,
    MIB,
    check_bytes,
    check_seconds,
    check_text,
    quoted,
)

DEFAULT_URL = "tcp://127.0.0.1:8100"
DEFAULT_HOLD_S = 5.0
DEFAULT_CONNECT_TIMEOUT_S = 10.0


def _help(text: str) -> dict[str, str]:
    return {"help": text}


@dataclass(frozen=True)
class NodeSettings:
    listen: tuple[str, ...] = field(
        default=(), metadata=_help("A URL to listen on. Port 0 picks a free port.")
    )
    join: tuple[str, ...] = field(
        default=(), metadata=_help("The URL of any node of the cluster. It need not be up yet.")
    )
    cluster: str = field(
        default="default", metadata=_help("The cluster's name. Other clusters are refused.")
    )
    insecure: bool = field(
        default=False,
        metadata=_help("Allow listening off loopback, where anyone may publish and subscribe."),
    )
    memory_bytes: int = field(
        default=512 * MIB, metadata=_help("The most bytes of notifications that the node keeps.")
    )
    retention: float = field(
        default=300.0,
        metadata=_help("Seconds for which notifications are kept. Use one value in a cluster."),
    )
    lease: float = field(
        default=15.0,
        metadata=_help("Seconds after which a vanished source or node counts as lost."),
    )
    heartbeat: float = field(
        default=3.0, metadata=_help("Seconds of silence after which a link counts as dead.")
    )

    def __post_init__(self) -> None:
        if not check_text("cluster", self.cluster, MAX_NAME_BYTES):
            raise InvalidArgument("cluster is empty; give a name, such as 'default'")
        if not isinstance(self.insecure, bool):
            raise InvalidArgument(f"insecure is {quoted(self.insecure)}; give True or False")
        check_bytes("memory_bytes", self.memory_bytes, MIB)
        check_seconds("retention", self.retention, 0.1, 7 * 86400)
        check_seconds("lease", self.lease, 0.1, 3600)
        check_seconds("heartbeat", self.heartbeat, 0.1, 3600)
