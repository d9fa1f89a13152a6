"""The stretches of event time in which notifications may be missing."""

from bisect import bisect_left
from operator import itemgetter

_MAX_SPANS = 1000


class Holes:
    def __init__(self) -> None:
        self.spans: list[tuple[int, int]] = []  # apart and in order, both ends included
        self.open: dict[str, int] = {}  # by source: where one begins whose end is not known yet
        self.paused: dict[str, int] = {}  # the same, of those that do not grow until it is known

    def __bool__(self) -> bool:
        return bool(self.spans or self.open)

    def add(self, first: int, last: int) -> None:
        spans = self.spans
        at = until = bisect_left(spans, first, key=itemgetter(1))
        while until < len(spans) and spans[until][0] <= last:
            first, last = min(first, spans[until][0]), max(last, spans[until][1])
            until += 1
        spans[at:until] = [(first, last)]
        if len(spans) > _MAX_SPANS:
            spans[:2] = [(spans[0][0], spans[1][1])]

    def end(self, source: str, last: int) -> None:
        for firsts in (self.open, self.paused):
            if source in firsts:
                first = firsts.pop(source)
                self.add(first, max(first, last))

    def pause(self, source: str, last: int) -> None:
        """End an open one for now. `end` may yet take it further."""
        first = self.paused.get(source, self.open[source])
        self.end(source, last)
        self.paused[source] = first

    def touch(self, first: int, last: int) -> bool:
        at = bisect_left(self.spans, first, key=itemgetter(1))
        if at < len(self.spans) and self.spans[at][0] <= last:
            return True
        return any(begin <= last for begin in self.open.values())
