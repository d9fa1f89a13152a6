"""How new the rows are that some node has dropped, and can no longer give a gap for."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from nexusnotify.tasks import now
from nexusnotify.wire import messages as m

ANY = ""


class Forgotten:
    """By the first segments of events. Nodes tell each other, so any can judge an old cursor."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._times: dict[str, float] = {}
        self._on_change = on_change

    def note(self, events: Iterable[str], time: float) -> None:
        before = dict(self._times)
        for prefix in {one.partition("/")[0]: None for one in events}:
            self._raise(prefix, time)
        if self._times != before:
            self._on_change()

    def ages(self) -> dict[str, float]:
        return {prefix: min(now() - time, m.MAX_AGE_S) for prefix, time in self._times.items()}

    def heard(self, ages: Mapping[str, float]) -> None:
        """It never makes a time later by less than a second, or delays on links would add up."""
        for prefix, age_s in ages.items():
            if now() - age_s > self._times.get(prefix, self._times.get(ANY, -math.inf)) + 1:
                self._raise(prefix, now() - age_s)

    def newest(self, patterns: Sequence[str]) -> float:
        times = (
            time for one, time in self._times.items() if not one or may_match(patterns, (one,))
        )
        return max(times, default=-math.inf)

    def _raise(self, prefix: str, time: float) -> None:
        self._times[prefix] = max(time, self._times.get(prefix, time))
        if len(self._times) - (ANY in self._times) > m.MAX_PREFIXES:
            oldest = min(filter(None, self._times), key=self._times.__getitem__)
            self._raise(ANY, self._times.pop(oldest))


def may_match(patterns: Sequence[str], prefixes: Sequence[str] | None) -> bool:
    """Whether events with these first segments can. None stands for any."""
    firsts = {pattern.partition("/")[0] for pattern in patterns}
    return prefixes is None or bool(prefixes and firsts & {"*", "**", *prefixes})
