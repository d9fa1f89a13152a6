"""Writes a history, folding notifications into runs of numbers."""

from collections.abc import Callable

from nexusnotify import Gap
from nexusnotify_tools.checker.history import Delivered, Entry, History, Missed, Published, Resumed


class Recorder:
    """A run spans at most `grain_s`, which is how precisely each notification's time is known."""

    def __init__(self, clock: Callable[[], float], grain_s: float = 0.05) -> None:
        self.history = History()
        self.now = clock
        self._grain_s = grain_s
        self._published: dict[tuple[str, str], Published] = {}
        self._delivered: dict[tuple[str, str], Delivered] = {}

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Resumed):
            self._delivered.clear()
        self.history.entries.append(entry)

    def published(
        self, source: str, seq: int, event: str, size_bytes: int, own_time: float | None = None
    ) -> None:
        """Call it as soon as `publish` has returned."""
        time, run = self.now(), self._published.get((source, event))
        is_alike = run and (run.size_bytes, run.own_time) == (size_bytes, own_time)
        if not (run and is_alike and self._extend(run, seq, time)):
            run = Published(time, time, source, seq, seq, 1, event, size_bytes, own_time)
            self._published[source, event] = run
            self.add(run)

    def delivered(self, subscription: str, source: str, seq: int, *, intact: bool = True) -> None:
        time, run = self.now(), self._delivered.get((subscription, source))
        if not (run and run.intact == intact and self._extend(run, seq, time)):
            run = Delivered(time, time, source, seq, seq, 1, subscription, intact)
            self._delivered[subscription, source] = run
            self.add(run)

    def missed(self, subscription: str, gap: Gap) -> None:
        self._delivered.pop((subscription, gap.source), None)
        self.add(Missed(self.now(), subscription, gap.source, gap.first, gap.last, gap.reason))

    def take(self) -> History:
        """Hand over what has been recorded since the last call, to be appended to a file."""
        taken, self.history = self.history, History()
        self._published.clear()
        self._delivered.clear()
        return taken

    def _extend(self, run: Published | Delivered, seq: int, time: float) -> bool:
        step = seq - run.last
        if step <= 0 or time - run.time > self._grain_s:
            return False
        if run.first != run.last and step != run.step:
            return False
        run.last, run.step, run.until = seq, step, time
        return True
