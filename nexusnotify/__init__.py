"""Brokerless event notification that never loses a notification in silence."""

from typing import TYPE_CHECKING, Any

from nexusnotify.client.receiver import NotificationReceiver
from nexusnotify.client.source import NotificationSource
from nexusnotify.client.subscription import Subscription
from nexusnotify.errors import (
    BufferFull,
    Closed,
    InvalidArgument,
    InvalidData,
    InvalidEvent,
    InvalidURL,
    LimitExceeded,
    ListenError,
    NexusNotifyError,
    NodeUnreachable,
    Refused,
    Timeout,
)
from nexusnotify.events import event_id
from nexusnotify.model import FlushResult, Gap, Notification
from nexusnotify.version import VERSION

if TYPE_CHECKING:
    from nexusnotify.node.node import NotificationNode

__version__ = VERSION
__all__ = [
    "BufferFull",
    "Closed",
    "FlushResult",
    "Gap",
    "InvalidArgument",
    "InvalidData",
    "InvalidEvent",
    "InvalidURL",
    "LimitExceeded",
    "ListenError",
    "NexusNotifyError",
    "NodeUnreachable",
    "Notification",
    "NotificationNode",
    "NotificationReceiver",
    "NotificationSource",
    "Refused",
    "Subscription",
    "Timeout",
    "event_id",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Programs that are only clients never pay for the node and the overlay.
        if name == "NotificationNode":
            from nexusnotify.node.node import NotificationNode

            return NotificationNode
        raise AttributeError(f"module 'nexusnotify' has no attribute {name!r}")
