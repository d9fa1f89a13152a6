"""How far the sources have got, in the positions' own time: microseconds since the epoch."""

from dataclasses import dataclass
from typing import Any

from nexusnotify.client.intake import Intake
from nexusnotify.processing.times import SECOND_US

# A frozen node cuts a source off for the heartbeat bound, and then it must find another.
_FAILOVER_S = 1.0


@dataclass(slots=True)
class _SourceTime:
    newest: int
    heard_s: float  # in the intake's listening time


class StreamTime:
    """It is that of the slowest source that is sending, so one's backlog never outruns another's.

    When none is, the time for which we have listened in vain carries it on.
    """

    def __init__(self) -> None:
        self._live: dict[str, _SourceTime] = {}
        self._sending: dict[str, float] = {}  # each with the time from which it is waited for
        self._offset: int | None = None  # the furthest silent source's time, less listening time
        self._furthest: int | None = None  # to which sources, and not silence, have brought it
        self._listened_s = self._heard_s = 0.0
        self._spell = 0
        self._newcomers_until_s = 0.0

    @property
    def is_silent(self) -> bool:
        return not self._sending

    @property
    def has_live_source(self) -> bool:
        return bool(self._live)

    @property
    def quiet_s(self) -> float:
        return self._listened_s - self._heard_s

    def update(self, newest: dict[str, int], intake: Intake) -> int | None:
        """`newest` has the sources that have just sent something new. None is for no progress."""
        now_s = self._listened_s = intake.listened_s
        if intake.spell != self._spell:
            self._spell, self._heard_s = intake.spell, now_s
            self._sending = dict.fromkeys(self._live, now_s)
            if self._live or self._offset is not None:
                self._newcomers_until_s = now_s + intake.heartbeat_s + _FAILOVER_S
        if newest:
            self._offset = None  # or a replay that is slower than life would be run ahead of
        for name, at in newest.items():
            source = self._live.setdefault(name, _SourceTime(at, now_s))
            source.newest, source.heard_s = max(source.newest, at), now_s
            self._sending[name] = self._heard_s = now_s
        slowest = min((self._live[name].newest for name in self._sending), default=None)
        if slowest is not None and (self._furthest is None or slowest > self._furthest):
            self._furthest = slowest
        self._review(intake, every=not newest)
        if now_s < self._newcomers_until_s and not intake.unfinished().keys() <= self._live.keys():
            return None  # one that began meanwhile may have taken over another's objects
        if self._sending:
            return min(self._live[name].newest for name in self._sending)
        if self._offset is None or intake.has_queue:
            return slowest
        return self._offset + self._listened_us(now_s)

    def save(self) -> dict[str, Any]:
        carried = (
            None if self._offset is None else self._offset + self._listened_us(self._listened_s)
        )
        return {
            "sources": {name: one.newest for name, one in self._live.items()},
            "silent": carried,
        }

    def load(self, state: dict[str, Any]) -> None:
        self._live = {name: _SourceTime(int(at), 0) for name, at in state["sources"].items()}
        self._offset = None if state["silent"] is None else int(state["silent"])
        if state["newest"] is not None:
            self._furthest = min(int(state["newest"]), int(state["clock"]))

    def _review(self, intake: Intake, *, every: bool) -> None:
        """Stop waiting for sources that have ended or fallen silent."""
        for name in list(self._live if every else self._sending):
            if intake.has_queued(name):
                continue
            source, is_live = self._live[name], intake.is_live(name)
            since_s = self._sending.get(name)
            if not is_live:
                del self._live[name]
            patience_s = intake.heartbeat_s + _FAILOVER_S
            if since_s is None or (is_live and self._listened_s - since_s < patience_s):
                continue
            del self._sending[name]
            offset = source.newest - self._listened_us(source.heard_s)
            if self._furthest is not None:  # or a straggler would leave the clock standing
                offset = max(offset, self._furthest - self._listened_us(self._heard_s))
            self._offset = offset if self._offset is None else max(offset, self._offset)

    @staticmethod
    def _listened_us(listened_s: float) -> int:
        return round(listened_s * SECOND_US)
