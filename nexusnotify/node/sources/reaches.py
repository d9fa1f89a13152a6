"""Where one source's events can be, as it has advertised. A reach only ever grows."""

from collections.abc import Collection, Iterable

from nexusnotify.selectors.boxes import merged
from nexusnotify.wire.places import BoundingBoxes


class Reaches:
    def __init__(self) -> None:
        self._of_event: dict[str, BoundingBoxes] = {}  # the others can be anywhere

    def __bool__(self) -> bool:
        return bool(self._of_event)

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

    def note(
        self, events: Iterable[str], reach: BoundingBoxes | None, known: Collection[str]
    ) -> list[str]:
        """Return those of the known events whose reach has grown."""
        grown = []
        for event in events if self._of_event or reach is not None else ():
            old = self._of_event.pop(event, None)
            new = merged(old, reach) if event in known else reach
            if new is not None:
                self._of_event[event] = new
            if event in known and new != old:
                grown.append(event)
        return grown

    def forget(self, event: str) -> None:
        self._of_event.pop(event, None)
