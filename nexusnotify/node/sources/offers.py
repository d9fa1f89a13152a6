"""The quality of service and the units that one source offers for its events."""

from collections.abc import Container, Iterable

from nexusnotify.limits import MAX_UNITS
from nexusnotify.selectors.patterns import matching
from nexusnotify.wire.messages import Offer


class Offers:
    """Events are grouped by offer, since a source with many events has few offers."""

    def __init__(self) -> None:
        self._of_event: dict[str, Offer] = {}
        self._events: dict[Offer, set[str]] = {}

    def set(self, events: Iterable[str], offer: Offer | None) -> None:
        for event in events:
            old = self._of_event.pop(event, None)
            if old is not None:
                self._events[old].remove(event)
                if not self._events[old]:
                    del self._events[old]
            if offer is not None:
                self._of_event[event] = offer
                self._events.setdefault(offer, set()).add(event)

    def weakest(self, patterns: tuple[str, ...], hidden: Container[str]) -> Offer:
        found = [
            one
            for one, events in self._events.items()
            if any(event not in hidden for event in matching(patterns, events))
        ]
        return Offer(
            max((o.max_latency_s for o in found if o.max_latency_s is not None), default=None),
            max((o.max_silence_s for o in found if o.max_silence_s is not None), default=None),
            tuple({unit: None for one in found for unit in one.units})[:MAX_UNITS],
        )
