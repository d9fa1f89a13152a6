"""Judges whether a reader is fast enough to hold a source up."""

from nexusnotify.limits import MIN_PACE_BYTES, MIN_PACE_COUNT

# Time is counted in reviews, so that a stall of our own loop fails nobody.
REVIEW_S = 0.1


class Pace:
    """`slow_s` is how long the reader has been below the pace, on average, up to now.

    It fails a source whose `hold` is no longer than `worst_s`, until it has caught up.
    """

    __slots__ = ("_bytes", "_count", "slow_s", "worst_s")

    def __init__(self, slow_s: float = 0.0) -> None:
        self.slow_s = self.worst_s = slow_s
        self._count = self._bytes = 0

    def took(self, count: int, size_bytes: int) -> None:
        self._count += count
        self._bytes += size_bytes

    def review(self, after_s: float = REVIEW_S) -> None:
        slow_s = round(self.slow_s + after_s, 3)
        if self._count >= MIN_PACE_COUNT * slow_s or self._bytes >= MIN_PACE_BYTES * slow_s:
            self.restart()
        else:
            self.slow_s, self.worst_s = slow_s, max(self.worst_s, slow_s)

    def restart(self) -> None:
        self.slow_s, self._count, self._bytes = 0.0, 0, 0

    def recover(self) -> None:
        self.restart()
        self.worst_s = 0.0
