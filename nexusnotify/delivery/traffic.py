"""Counts of what passes through a node. They move once per batch, not per notification."""

GAP_REASONS = ("overrun", "expired", "lost", "other")


class Traffic:
    __slots__ = ("count", "gaps", "size_bytes")

    def __init__(self) -> None:
        self.count = self.size_bytes = 0
        self.gaps = dict.fromkeys(GAP_REASONS, 0)

    def add(self, count: int, size_bytes: int) -> None:
        self.count += count
        self.size_bytes += size_bytes

    def add_gap(self, reason: str) -> None:
        kind = reason.partition(":")[0]
        self.gaps[kind if kind in self.gaps else "other"] += 1
