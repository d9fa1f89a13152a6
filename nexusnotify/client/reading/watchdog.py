"""Watches over a subscription's required quality of service."""

import asyncio
import inspect
from collections.abc import Callable

from nexusnotify.model import QoS
from nexusnotify.tasks import Tasks, log, now
from nexusnotify.wire.messages import Offer

QoSCallback = Callable[[str], object]

# Latency is restored after this long without a late notification, so jitter reports one loss.
_CALM_S = 1.0


class Watchdog:
    """Each of latency, silence and offer is reported once when lost, and once when restored."""

    def __init__(
        self, required: QoS, on_lost: QoSCallback | None, on_restored: QoSCallback | None
    ) -> None:
        self._required = required
        self._on_lost = on_lost or (lambda reason: log.warning("QoS lost: %s", reason))
        self._on_restored = on_restored
        self._lost: dict[str, None] = {}
        self._weak_offers: dict[bytes, None] = {}
        self._began_at = self._heard_at = self._late_at = now()
        self._silence_timer: asyncio.TimerHandle | None = None
        self._calm_timer: asyncio.TimerHandle | None = None
        self._calls = Tasks()
        self._in_turn = asyncio.Lock()
        self._stopped = False

    @property
    def times_each(self) -> bool:
        return self._required.max_latency is not None

    @property
    def calls(self) -> list[asyncio.Task[None]]:
        return list(self._calls)

    def start(self) -> None:
        self._heard_at = now()
        self._check_silence()

    def stop(self) -> None:
        self._stopped = True
        for timer in (self._silence_timer, self._calm_timer):
            if timer:
                timer.cancel()

    def arrived(self, born: float, source_name: str) -> None:
        self._heard_at = now()
        if "silence" in self._lost:
            self._restore("silence", "notifications are arriving again")
            self._check_silence()
        self._is_late(born, source_name)

    def handed_over(self, born: float, source_name: str) -> None:
        if (
            not self._is_late(born, source_name)
            and "latency" in self._lost
            and not self._calm_timer
        ):
            self._calm_timer = asyncio.get_running_loop().call_at(
                self._late_at + _CALM_S, self._restore, "latency", "notifications are on time again"
            )

    def offered(self, source: bytes, name: str, offer: Offer) -> None:
        shortfalls = [
            f"a {what} of {offered:g} s, but {required:g} s is required"
            for what, offered, required in (
                ("latency", offer.max_latency_s, self._required.max_latency),
                ("silence", offer.max_silence_s, self._required.max_silence),
            )
            if offered is not None and required is not None and offered > required
        ]
        if shortfalls:
            self._weak_offers[source] = None
            self._lose("offer", f"source {name} offers {' and '.join(shortfalls)}")
        else:
            self._weak_offers.pop(source, None)
            if not self._weak_offers:
                self._restore("offer", "every source's offer meets the requirement")

    def _is_late(self, born: float, source_name: str) -> bool:
        limit_s = self._required.max_latency
        # What was published before the subscription began is replayed, not late.
        if limit_s is None or born < self._began_at - limit_s or now() - born <= limit_s:
            return False
        self._late_at = now()
        if self._calm_timer:
            self._calm_timer.cancel()
            self._calm_timer = None
        took = f"a notification of source {source_name} took {now() - born:.3g} s"
        self._lose("latency", f"{took}; the limit is {limit_s:g} s")
        return True

    def _check_silence(self) -> None:
        limit_s = self._required.max_silence
        if limit_s is not None:
            if self._silence_timer:
                self._silence_timer.cancel()
            self._silence_timer = asyncio.get_running_loop().call_at(
                self._heard_at + limit_s, self._silence_due, self._heard_at
            )

    def _silence_due(self, heard_at: float) -> None:
        if heard_at == self._heard_at:
            self._lose("silence", f"nothing has arrived for {self._required.max_silence:g} s")
        else:
            self._check_silence()

    def _lose(self, kind: str, why: str) -> None:
        if kind not in self._lost:
            self._lost[kind] = None
            self._calls.spawn(self._call(self._on_lost, f"{kind}: {why}"))

    def _restore(self, kind: str, why: str) -> None:
        if kind in self._lost:
            del self._lost[kind]
            if self._on_restored:
                self._calls.spawn(self._call(self._on_restored, f"{kind}: {why}"))

    async def _call(self, callback: QoSCallback, reason: str) -> None:
        async with self._in_turn:
            result = None if self._stopped else callback(reason)
            if inspect.isawaitable(result):
                await result
