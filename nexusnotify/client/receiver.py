"""Subscribing."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from nexusnotify.client.publishing.descriptions import checked_units
from nexusnotify.client.reading.bookmark import Bookmark, Positions
from nexusnotify.client.reading.checkpoint import PLAIN, CheckpointFile
from nexusnotify.client.reading.estimates import EstimatingInbox
from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.keeper import Keeper
from nexusnotify.client.reading.orders import Orders
from nexusnotify.client.reading.presence import PresenceInbox
from nexusnotify.client.reading.selection import Selection
from nexusnotify.client.reading.watchdog import QoSCallback, Watchdog
from nexusnotify.client.seeking import NodeArgument, Seeker
from nexusnotify.client.subscription import (
    Callback,
    GapCallback,
    Subscription,
    check_callbacks,
    end_all,
)
from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import MAX_SHARDS, MIB, check_bytes, quoted
from nexusnotify.matching.filters import new_filter
from nexusnotify.matching.patterns import normal_patterns
from nexusnotify.matching.tolerances import Tolerance, checked_bounds
from nexusnotify.model import QoS, check_qos
from nexusnotify.settings import DEFAULT_CONNECT_TIMEOUT_S, DEFAULT_IDLE_S, DEFAULT_MAX_STATE
from nexusnotify.wire.messages import Choice

if TYPE_CHECKING:
    from nexusnotify.client.detector import Detector
    from nexusnotify.client.observing.observation import Observation
    from nexusnotify.query.subscription import Query

DEFAULT_BUFFER_BYTES = 16 * MIB


class NotificationReceiver:
    """Holds subscriptions, each with its own queue of up to `buffer_bytes`.

    `node` is an embedded node, a URL, a list of URLs, or None for the default. Nothing is dialled
    until first use.
    """

    def __init__(
        self,
        node: NodeArgument = None,
        *,
        buffer_bytes: int = DEFAULT_BUFFER_BYTES,
        cluster: str | None = None,
        secret: str | None = None,
        token: str | None = None,
        connect_timeout: float | None = DEFAULT_CONNECT_TIMEOUT_S,
    ) -> None:
        check_bytes("buffer_bytes", buffer_bytes)
        seeker = Seeker("receiver", node, cluster, secret, token)
        self._orders = Orders(seeker, buffer_bytes, connect_timeout)
        self._connection = self._orders.connection

    @property
    def connected(self) -> bool:
        return self._connection.connected

    async def subscribe(
        self,
        pattern: str | Sequence[str],
        callback: Callback | None = None,
        *,
        start: str = "now",
        checkpoint: str | os.PathLike[str] | None = None,
        shard: tuple[int, int] | None = None,
        where: str | None = None,
        area: Any = None,
        relation: str = "intersects",
        crs: str | None = None,
        units: Mapping[str, str] | None = None,
        tolerance: Mapping[str, Tolerance] | None = None,
        qos: QoS | None = None,
        on_gap: GapCallback | None = None,
        on_qos_lost: QoSCallback | None = None,
        on_qos_restored: QoSCallback | None = None,
    ) -> Subscription:
        """Whatever matches and is published after this returns is delivered, or lies in a `Gap`.

        `start` is "now", "last", "retained" or a cursor; a `checkpoint` file that exists overrides
        it. `relation` reads "the notification's location ... the area". `where` and the data are in
        `units`, and so is a `tolerance`, by which readings that `estimate` foresees are withheld.
        Callbacks may be plain or async.

        If this raises or is cancelled, nothing is subscribed.
        """
        check_qos(qos)
        check_callbacks(
            callback=callback,
            on_gap=on_gap,
            on_qos_lost=on_qos_lost,
            on_qos_restored=on_qos_restored,
        )
        patterns, wanted_units = normal_patterns(pattern), checked_units(units)
        bounds = checked_bounds(tolerance)
        choice = Choice(
            patterns,
            _checked_shard(shard),
            terms=qos is not None or bool(wanted_units),
            filter=new_filter(area, relation, crs, where, wanted_units, bounds),
        )
        made = next(self._orders.numbers), self._orders.progressed
        inbox = EstimatingInbox(*made, bounds) if bounds else Inbox(*made)
        inbox.units = wanted_units
        if qos:
            inbox.watchdog = Watchdog(qos, on_qos_lost, on_qos_restored)
        return await self._open(inbox, choice, callback, start, checkpoint, on_gap, where)

    async def observe(
        self,
        pattern: str | Sequence[str],
        detector: "Detector",
        callback: Callback | None = None,
        *,
        start: str = "now",
        checkpoint: str | os.PathLike[str] | None = None,
        shard: tuple[int, int] | None = None,
        where: str | None = None,
        units: Mapping[str, str] | None = None,
        lateness: float = 0,
        on_gap: GapCallback | None = None,
    ) -> "Observation":
        """What `detector` finds in the keyed positions that match, judged by their own times.

        Positions wait `lateness` seconds to be put in order. A `checkpoint` holds the detector's
        state with the cursor. The other arguments choose the positions, as for `subscribe`.
        """
        from nexusnotify.client.observing.observation import Observation
        from nexusnotify.client.observing.observer import Observer

        check_callbacks(callback=callback, on_gap=on_gap)
        patterns, wanted_units = normal_patterns(pattern), checked_units(units)
        choice = Choice(
            patterns,
            _checked_shard(shard),
            terms=bool(wanted_units),
            filter=new_filter(None, "intersects", None, where, wanted_units),
        )
        observer = Observer(detector, patterns, where, wanted_units, lateness)
        saved = None if checkpoint is None else Selection.of(choice, where)
        observation = Observation(
            patterns, observer, start, checkpoint, on_gap, self._orders, saved
        )
        observation._ordered.units = wanted_units
        await observation._place(choice, callback)
        return observation

    async def query(
        self,
        sql: str,
        callback: Callback | None = None,
        *,
        start: str = "now",
        checkpoint: str | os.PathLike[str] | None = None,
        shard: tuple[int, int] | None = None,
        area: Any = None,
        relation: str = "intersects",
        crs: str | None = None,
        units: Mapping[str, str] | None = None,
        lateness: float = 0,
        idle: float = DEFAULT_IDLE_S,
        processing_time: bool = False,
        max_state: int = DEFAULT_MAX_STATE,
        on_gap: GapCallback | None = None,
        on_late: Callback | None = None,
    ) -> "Query":
        """The rows of a continuous query, each as the data of a notification.

        A window closes when every source that was heard within `idle` seconds is `lateness` seconds
        past it. `on_late` gets what comes after that. A `checkpoint` holds the open windows with
        the cursor. The other arguments choose the notifications, as for `subscribe`.
        """
        from nexusnotify.query.opening import prepare

        check_callbacks(callback=callback, on_gap=on_gap, on_late=on_late)
        prepared = prepare(
            sql,
            (area, relation, crs, units),
            (lateness, idle, max_state, processing_time),
            _checked_shard(shard),
        )
        query = prepared.open(start, checkpoint, on_gap, on_late, self._orders)
        if not prepared.statement.explain:
            await query._place(prepared.choice, callback)
        elif callback:
            query._call_back(callback)
        return query

    async def presence(
        self, pattern: str | Sequence[str], callback: Callback | None = None
    ) -> Subscription:
        """A notification whenever a source of a matching event has appeared, left or been lost.

        Its data is `{"kind": "appeared" | "left" | "lost"}`. Those already there appear first.
        """
        check_callbacks(callback=callback)
        choice = Choice(normal_patterns(pattern), notifications=False, terms=True)
        inbox = PresenceInbox(next(self._orders.numbers), self._orders.progressed, "presence")
        return await self._open(inbox, choice, callback, "now", None, None)

    async def close(self) -> None:
        """End every subscription."""
        try:
            await end_all(self._orders.subscriptions)
        finally:
            await self._orders.close()

    async def __aenter__(self) -> Self:
        self._connection.check()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _open(
        self,
        inbox: Inbox,
        choice: Choice,
        callback: Callback | None,
        start: str | Positions,
        checkpoint: object,
        on_gap: GapCallback | None,
        where: str | None = None,
    ) -> Subscription:
        orders = self._orders
        bookmark = Bookmark(inbox, start)
        keeper = None
        if checkpoint is not None:
            file = CheckpointFile(checkpoint, orders.new_id(), PLAIN, Selection.of(choice, where))
            keeper = Keeper(file, inbox, bookmark)
        subscription = Subscription(choice.patterns, inbox, bookmark, keeper, on_gap, orders)
        await subscription._place(choice, callback)
        return subscription


def _checked_shard(shard: object) -> tuple[int, int] | None:
    match shard:
        case None:
            return None
        case (int(index), int(count)) if 0 <= index < count <= MAX_SHARDS:
            return (int(index), int(count)) if count > 1 else None
    raise InvalidArgument(
        f"shard is {quoted(shard)}; give (i, n), with i from 0 to n - 1 and n up to {MAX_SHARDS:,}"
    )
