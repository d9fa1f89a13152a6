"""Asks a source for its latest values, which only it has."""

import asyncio

from nexusnotify.errors import NexusNotifyError, ProtocolError
from nexusnotify.limits import MAX_BATCH_BYTES, quoted
from nexusnotify.node.sources.source import LocalSource
from nexusnotify.selectors.patterns import matcher
from nexusnotify.tasks import log, now
from nexusnotify.transport.channel import LinkClosed
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch

_WITHIN_S = 30.0


async def latest_values(source: LocalSource, request: m.Latest) -> Batch | None:
    """None if there are no more. One that has vanished is asked again where it turns up."""
    if request.until <= request.after or source.complete:
        return None
    try:
        if source.channel:
            async with asyncio.timeout(_WITHIN_S):
                return _checked(source, request, await source.channel.ask(request, m.LatestValues))
    except LinkClosed:
        pass
    except (NexusNotifyError, TimeoutError) as error:
        log.warning("source %r gave no latest values: %r", source.info.name, error)
        return None
    source.owes_latest = True
    return None


def _checked(source: LocalSource, request: m.Latest, values: m.LatestValues) -> Batch:
    """They pass no log on their way, so they are checked here instead."""
    batch = Batch.parse(values.body, now(), now() - values.age_s)
    in_range = request.after < batch.first and batch.last == values.end <= request.until
    if not in_range or batch.size > MAX_BATCH_BYTES:
        raise ProtocolError("a batch of latest values is out of its range")
    for event in dict.fromkeys(batch.distinct_events()):
        source.account.check_publish(event)
        is_hidden = request.remote and event in source.local
        if is_hidden or not matcher(request.selector.patterns)(event):
            raise ProtocolError(f"the latest value of {quoted(event)} was not asked for")
    return batch
