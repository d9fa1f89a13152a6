"""A node's figures that name no event, source or receiver. Reading them changes nothing."""

from typing import TYPE_CHECKING, Any

from nexusnotify.node.receiving.subscriber import Subscriber
from nexusnotify.node.sending.home import HomeStream
from nexusnotify.stream.feed import Feed
from nexusnotify.wire.messages import State

if TYPE_CHECKING:
    from nexusnotify.node.core import Core


def totals(core: "Core") -> dict[str, Any]:
    accepted, delivered = core.sources.accepted, core.subscriptions.delivered
    sources = dict.fromkeys(("live", "vanished", "ended", "lost"), 0)
    for stream in core.sources.streams.values():
        sources[state_of(stream)] += 1
    links = {"node": len(core.peers.sessions), "source": 0, "receiver": 0, "inspector": 0}
    for channel, client in core.acceptor.clients.items():
        if channel.open and client.hello.role != "node":
            links[client.hello.role] += 1
    lag = lagging(core)
    return {
        "accepted": accepted.count,
        "accepted_bytes": accepted.size_bytes,
        "delivered": delivered.count,
        "delivered_bytes": delivered.size_bytes,
        "forwarded": core.forwarded.count,
        "forwarded_bytes": core.forwarded.size_bytes,
        "gaps": dict(delivered.gaps),
        "sources": sources,
        "links": links,
        "events": len(core.advertisements.streams),
        "unsettled": sum(
            max(0, one.log.head - one.settled) for one in core.sources.streams.values()
        ),
        "lagging": len(lag),
        "overrun": sum(map(is_overrun, lag)),
        "max_lag": max(lag.values(), default=0),
    }


def state_of(stream: HomeStream) -> str:
    vanished = stream.state is State.LIVE and stream.channel is None
    return "vanished" if vanished else stream.state.name.lower()


def lagging(core: "Core") -> dict[Subscriber, int]:
    """The subscriptions that have no room for what awaits them, and how much that is at most.

    Only busy feeds are looked at, so subscriptions that keep up cost nothing.
    """
    found: dict[Subscriber, int] = {}
    for stream in (*core.sources.streams.values(), *core.budget.mirrors):
        for feed in stream.busy:
            reader, behind = feed.reader, stream.log.head - max(feed.position, 0)
            waits = behind > 0 and not feed.live
            if waits and isinstance(reader, Subscriber) and not reader.has_room():
                found[reader] = found.get(reader, 0) + behind
    return found


def is_overrun(subscriber: Subscriber) -> bool:
    return any(map(_has_failed, subscriber.feeds.values()))


def _has_failed(feed: Feed) -> bool:
    # Not `feed.overrun`, which also lets a feed recover.
    return feed.pace is not None and feed.pace.failed
