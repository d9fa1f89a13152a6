"""The subscriptions that have lost notifications since a source last flushed."""

from nexusnotify.model import FlushResult
from nexusnotify.wire import messages as m

_MAX_COUNTED = 10_000


class Overruns:
    """A node's tally has only those that are behind now, and not those that caught up or left."""

    def __init__(self) -> None:
        self._lost_until: dict[tuple[int, int], int] = {}
        self._flushed = 0

    def note(self, news: m.Overran) -> None:
        key, lost = (news.receiver, news.subscription), self._lost_until
        if news.last > self._flushed and (key in lost or len(lost) < _MAX_COUNTED):
            lost[key] = max(news.last, lost.get(key, 0))

    def result(self, tally: m.Tally, position: int) -> FlushResult:
        """One that is still behind is in both counts, so they are not added up."""
        overrun = max(tally.overrun, len(self._lost_until))
        self._flushed = max(self._flushed, position)
        self._lost_until = {key: at for key, at in self._lost_until.items() if at > self._flushed}
        return FlushResult(max(0, tally.delivered + tally.overrun - overrun), overrun)
