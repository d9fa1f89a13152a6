"""Another node's feed of one source."""

from typing import TYPE_CHECKING

from nexusnotify.selectors.patterns import without
from nexusnotify.stream.feed import Feed
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.messages import Audience

if TYPE_CHECKING:
    from nexusnotify.node.sending.downstream import Downstream
    from nexusnotify.node.sending.home import HomeStream


class NodeFeed(Feed):
    """After each `Matched` it holds the whole log, until an `Ack` of that epoch says otherwise.

    While a relay serves the node, the feed moves on as usual but sends nothing. So it still knows
    what the node should have, and holds the log until the node says that it has.
    """

    __slots__ = (
        *("arrived", "arrived_bytes", "arrived_count", "audience", "direct", "epoch"),
        *("first_epoch", "hurried", "interests", "overrun_count", "owes_end", "route"),
    )
    reader: "Downstream"
    stream: "HomeStream"

    def __init__(self, reader: "Downstream", source: bytes, position: int, epoch: int) -> None:
        super().__init__(reader, source, position)
        self.epoch = self.first_epoch = epoch
        self.interests: dict[int, bool] = {}  # False while the source is retired for one
        self.audience: Audience = {}
        self.overrun_count = self.hurried = 0
        self.direct = True
        self.route = 0
        self.owes_end = False
        self.arrived = position  # the head of the other node's mirror
        self.arrived_count = self.arrived_bytes = 0

    @property
    def passed(self) -> int:
        """Up to here the log has been filtered for this feed."""
        return max(self.position, self.stream.log.head) if self.live else self.position

    def select(self, batch: Batch) -> Batch | None:
        shared = without(self.stream.local, batch)
        return shared and self.reader.select(shared)

    def rewind(self, arrived: int) -> None:
        """Go on directly from where a relay left off."""
        self.fall_behind(self.stream.log.head)
        self.position = max(arrived, self.received if arrived < self.told else self.position)
        self.told = self.arrived = arrived
        self.direct, self.owes_end, self.hurried = True, False, 0
