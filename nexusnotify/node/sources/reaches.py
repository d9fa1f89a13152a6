"""Where one source's events can be, as it has advertised. A reach only ever grows."""

from collections.abc import Collection, Iterable

from nexusnotify.selectors.boxes import merged
from nexusnotify.wire.places import BoundingBoxes

_REMEMBERED = 16


class Reaches:
    def __init__(self) -> None:
        self._of_event: dict[str, BoundingBoxes] = {}  # the others can be anywhere
        # The last times that it grew: up to which number some events had which reach.
        self._earlier: list[tuple[int, dict[str, BoundingBoxes]]] = []

    def __bool__(self) -> bool:
        return bool(self._of_event or self._earlier)

    def of(self, event: str) -> BoundingBoxes | None:
        return self._of_event.get(event)

    def round(
        self, events: Iterable[str], start: BoundingBoxes | None = ()
    ) -> BoundingBoxes | None:
        for event in events:
            if start is None:
                break
            start = merged(start, self.of(event))
        return start

    def until(self, seq: int, events: Iterable[str]) -> BoundingBoxes | None:
        """Where these events could be in the notifications up to this number."""
        found: BoundingBoxes | None = ()
        for event in events:
            earlier = (old[event] for last, old in self._earlier if seq <= last and event in old)
            found = merged(found, next(earlier, self.of(event)))
        return found

    def note(
        self, events: Iterable[str], reach: BoundingBoxes | None, known: Collection[str], seq: int
    ) -> list[str]:
        """Return those of the known events whose reach has grown, after the number `seq`."""
        grown = {}
        for event in events if self._of_event or reach is not None else ():
            old = self._of_event.pop(event, None)
            new = merged(old, reach) if event in known else reach
            if new is not None:
                self._of_event[event] = new
            if old is not None and new != old:
                grown[event] = old
        if grown:
            self._earlier = [*self._earlier, (seq, grown)][-_REMEMBERED:]
        return list(grown)

    def forget(self, event: str) -> None:
        self._of_event.pop(event, None)
