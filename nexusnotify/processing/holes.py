"""The stretches of event time in which notifications may be missing."""

from bisect import bisect_left
from itertools import accumulate
from operator import itemgetter, sub
from typing import Any, NamedTuple

_MAX_SPANS = 1000
_MAX_OPEN = 1000
_DISORDER_S = 600.0

Span = tuple[int, int]  # both ends are included


class _Open(NamedTuple):
    first: int
    last: int
    is_loss: bool  # the source was lost, so nothing is missing if it returns


class Holes:
    """A hole is open until its source's next reading says where it ends."""

    def __init__(self) -> None:
        self.changed: list[Span] = []  # for whoever has given results there
        self._spans: list[Span] = []  # apart and in order
        self._open: dict[str, _Open] = {}

    def __bool__(self) -> bool:
        return bool(self._spans or self._open)

    def add(self, first: int, last: int) -> None:
        spans = self._spans
        self.changed.append((first, last))
        at = until = bisect_left(spans, first, key=itemgetter(1))
        while until < len(spans) and spans[until][0] <= last:
            first, last = min(first, spans[until][0]), max(last, spans[until][1])
            until += 1
        spans[at:until] = [(first, last)]
        if len(spans) > _MAX_SPANS:
            spans[:2] = [(spans[0][0], spans[1][1])]

    def open(self, source: str, first: int, last: int, *, is_loss: bool) -> None:
        if known := self._open.pop(source, None):
            first, is_loss = min(first, known.first), is_loss and known.is_loss
            last = last if known.is_loss and not is_loss else max(last, known.last)
            self.changed.append(known[:2])
        self._open[source] = _Open(first, max(first, last), is_loss)
        self.changed.append(self._open[source][:2])
        if len(self._open) > _MAX_OPEN:
            self.add(*self._open.pop(next(iter(self._open)))[:2])

    def close(self, source: str, first: int, last: int) -> None:
        """A reading has come, at whose place the hole ends."""
        if known := self._open.pop(source, None):
            self.changed.append(known[:2])
            if not known.is_loss:
                # A reading from before the hole does not say where that ends.
                self.add(min(known.first, first), known.last if last < known.first else last)

    def touch(self, first: int, last: int) -> bool:
        at = bisect_left(self._spans, first, key=itemgetter(1))
        if at < len(self._spans) and self._spans[at][0] <= last:
            return True
        return any(one.first <= last and first <= one.last for one in self._open.values())

    def save(self) -> Any:
        return self._spans, [(source, *one) for source, one in self._open.items()]

    def load(self, stored: Any) -> None:
        spans, open_holes = stored
        self._spans = [(int(first), int(last)) for first, last in spans]
        for source, first, last, is_loss in open_holes:
            self._open[str(source)] = _Open(int(first), int(last), bool(is_loss))


class Disorder:
    """How far each source's times have lately gone back, and so where its missing ones may lie."""

    def __init__(self) -> None:
        self._last: dict[str, int] = {}
        self._worst: dict[str, tuple[int, float]] = {}  # with when it last went back

    def note(self, source: str, times: list[int], now_s: float) -> None:
        times, self._last[source] = [self._last.get(source, times[0]), *times], times[-1]
        if times != sorted(times):
            back = max(map(sub, accumulate(times, max), times))
            self._worst[source] = max(back, self.of(source, now_s)), now_s

    def of(self, source: str, now_s: float) -> int:
        back, at_s = self._worst.get(source, (0, now_s))
        return back if now_s - at_s < _DISORDER_S else 0

    def forget(self, source: str) -> None:
        self._last.pop(source, None)
        self._worst.pop(source, None)
