"""Where one source's events can be, as it has advertised. A reach only ever grows."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from nexusnotify.selectors.boxes import may_match, merged
from nexusnotify.selectors.patterns import matching
from nexusnotify.wire.messages import Selector
from nexusnotify.wire.places import BoundingBoxes

_MAX_STEPS = 32


class Reaches:
    def __init__(self) -> None:
        # For each event that has had a reach: after which position it had which.
        self._steps: dict[str, list[tuple[int, BoundingBoxes | None]]] = {}

    def __bool__(self) -> bool:
        return bool(self._steps)

    def of(self, event: str) -> BoundingBoxes | None:
        return self._steps[event][-1][1] if event in self._steps else None

    def note(
        self, events: Iterable[str], reach: BoundingBoxes | None, known: Collection[str], head: int
    ) -> list[str]:
        """Return those of the known events whose reach has grown."""
        grown = []
        for event in events if self._steps or reach is not None else ():
            if event not in known:
                self.forget(event)
                if reach is not None:
                    self._steps[event] = [(0, reach)]
            elif (wider := merged(self.of(event), reach)) != self.of(event):
                steps = self._steps[event]
                steps.append((head, wider))
                if len(steps) > _MAX_STEPS:
                    steps[:2] = [(0, steps[1][1])]
                grown.append(event)
        return grown

    def forget(self, event: str) -> None:
        self._steps.pop(event, None)

    def can_match_after(self, selector: Selector, events: Collection[str]) -> int | None:
        """As `matter_after`, but for the present area alone, wherever it has been."""
        if self._steps and selector.filter and selector.filter.area is not None:
            selector = replace(selector, filter=replace(selector.filter, been=()))
        return self.matter_after(selector, events)

    def matter_after(self, selector: Selector, events: Collection[str]) -> int | None:
        """The position up to which nothing can have matched, or None if nothing can yet."""
        if not self._steps or selector.filter is None:
            return 0
        positions = []
        for event in matching(selector.patterns, events):
            for position, reach in self._steps.get(event, [(0, None)]):
                if may_match(selector, reach):
                    if not position:
                        return 0
                    positions.append(position)
        return min(positions, default=None)
