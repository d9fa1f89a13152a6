"""The node's limit on the bytes in all of its logs."""

from typing import TYPE_CHECKING

from nexusnotify.log.log import Log, Meter

if TYPE_CHECKING:
    from nexusnotify.node.receiving.mirror import Mirror
    from nexusnotify.node.sending.home import HomeStream


class Budget(Meter):
    """Over the limit it evicts what is settled, then what is only cached, then stops sources."""

    def __init__(self, limit_bytes: int, whole: "Budget | None" = None) -> None:
        """A token's budget is part of the `whole` node's."""
        self._whole = whole
        self.limit_bytes = limit_bytes
        self.lent_bytes = 0
        self.homes: dict[bytes, HomeStream] = {}
        self.mirrors: dict[Mirror, None] = {}
        self._starved: dict[HomeStream, None] = {}

    @property
    def is_ample(self) -> bool:
        """Whether there is room for what only saves time."""
        is_ample = self.used_bytes < self.limit_bytes * 0.95
        return is_ample and (self._whole is None or self._whole.is_ample)

    def add(self, size_bytes: int) -> None:
        self.used_bytes += size_bytes
        if self._whole:
            self._whole.add(size_bytes)

    def lend(self, size_bytes: int) -> bool:
        """Room for predictors' models, or given back. They get a quarter as much as the logs."""
        fits = size_bytes <= 0 or self.lent_bytes + size_bytes <= self.limit_bytes // 4
        if fits and (self._whole is None or self._whole.lend(size_bytes)):
            self.lent_bytes += size_bytes
            return True
        return False

    def grants(self, stream: "HomeStream") -> bool:
        """Whether a source may send more. One that may not is touched when there is room."""
        self.enforce()
        if self.used_bytes < self.limit_bytes:
            return self._whole is None or self._whole.grants(stream)
        self._starved[stream] = None
        return False

    def enforce(self) -> None:
        if self.used_bytes >= self.limit_bytes:
            self._reclaim()
        if self._starved and self.used_bytes < self.limit_bytes:
            starved, self._starved = self._starved, {}
            for stream in starved:
                if self.homes.get(stream.info.id) is stream:
                    stream.touch()

    def _reclaim(self) -> None:
        # A tenth more than needed, so that the sorting is rare.
        target = self.limit_bytes * 9 // 10
        for stream in (*self.homes.values(), *self.mirrors):
            stream.shelf.clear()
        homes = sorted(self.homes.values(), key=lambda home: -home.log.size_bytes)
        spare: list[tuple[Log, int]] = [(home.log, home.settled) for home in homes]
        spare += [(mirror.log, mirror.log.head) for mirror in self.mirrors]
        for log, up_to in spare:
            log.evict(up_to, keep_bytes=max(0, log.size_bytes - (self.used_bytes - target)))
            if self.used_bytes <= target:
                return
