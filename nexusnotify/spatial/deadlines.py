"""One deadline for each object, in the positions' own time."""

import heapq


class Deadlines:
    """Putting a deadline off, as most positions do, does not touch the heap."""

    def __init__(self) -> None:
        self._due: dict[str, int] = {}
        self._heap: list[tuple[int, str]] = []

    def set(self, key: str, due_us: int) -> None:
        before = self._due.get(key)
        self._due[key] = due_us
        if before is None or due_us < before:
            heapq.heappush(self._heap, (due_us, key))
            if len(self._heap) > 2 * len(self._due) + 1000:
                self._heap = sorted((due, one) for one, due in self._due.items())

    def cancel(self, key: str) -> None:
        self._due.pop(key, None)

    def pop_before(self, now_us: int) -> tuple[int, str] | None:
        """Take out the earliest deadline, if it has passed."""
        while self._heap and self._heap[0][0] < now_us:
            queued, key = heapq.heappop(self._heap)
            due = self._due.get(key)
            if due == queued:
                del self._due[key]
                return queued, key
            if due is not None:
                heapq.heappush(self._heap, (due, key))
        return None
