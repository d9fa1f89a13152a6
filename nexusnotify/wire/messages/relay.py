"""Between a node and its relay."""

from collections.abc import Sequence

from nexusnotify.wire.messages.common import (
    Count,
    Handle,
    Message,
    Selector,
    SourceId,
)
from nexusnotify_overlay.ports import NodeId


class Follow(Message, tag=45):
    """Send me this part of your feed from the node `home`, in data frames that name `detour`."""

    detour: Handle
    home: NodeId
    source: SourceId
    selectors: Sequence[Selector]
    previous: Count
    after: Count


class Unfollow(Message, tag=46):
    detour: Handle


class Dismissed(Message, tag=47):
    """The relay no longer has all that was asked for."""

    detour: Handle
