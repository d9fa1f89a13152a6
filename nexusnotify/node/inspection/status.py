"""A node's state as plain data."""

import asyncio
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from nexusnotify.events import ROOT_SUMMARY
from nexusnotify.limits import MAX_STATUS_ROWS
from nexusnotify.node.accounts import Account
from nexusnotify.node.inspection.totals import state_of, totals
from nexusnotify.node.sending.home import HomeStream
from nexusnotify.tasks import now
from nexusnotify.transport.channel import Channel
from nexusnotify.version import VERSION

if TYPE_CHECKING:
    from nexusnotify.node.core import Core


def describe(core: "Core", account: Account | None = None) -> dict[str, Any]:
    clients = [(one, hello.role) for one, (hello, _) in core.acceptor.clients.items() if one.open]
    links = [_link(one.channel, "node", one.peer.id.hex()) for one in core.peers.sessions]
    links += [_link(one, role, None) for one, role in clients if role != "node"]
    streams = list(core.sources.streams.values())
    if account and account.grant:
        links = []
        streams = [one for one in streams if any(map(account.may_see, one.events))]
    if len(streams) > MAX_STATUS_ROWS:
        streams.sort(key=lambda one: state_of(one) == "live")  # the others are cut first
    stored = core.register.stored()
    patterns = sum(map(methodcaller("endswith", "/**"), stored)) + (ROOT_SUMMARY in stored)
    return {
        "id": core.me.id.hex(),
        "cluster": core.settings.cluster,
        "version": VERSION,
        "urls": list(core.me.urls),
        "uptime_s": round(now() - core.started_at, 3),
        "secure": bool(core.settings.secret),
        "reachable": core.peers.reachable,
        "peers": [{"id": peer.id.hex(), "urls": list(peer.urls)} for peer in core.register.peers()],
        "register": {**core.register.stats(), "events": len(stored) - patterns},
        "sources": [_source(stream) for stream in streams[-MAX_STATUS_ROWS:]],
        "subscriptions": core.subscriptions.count,
        "tasks": len(asyncio.all_tasks()),
        "memory": {"used_bytes": core.budget.used_bytes, "limit_bytes": core.budget.limit_bytes},
        "links": links[:MAX_STATUS_ROWS],
        "totals": totals(core),
    }


def _source(stream: HomeStream) -> dict[str, Any]:
    return {
        "id": stream.info.id.hex(),
        "name": stream.info.name,
        "state": state_of(stream),
        "events": len(stream.listed),
        "published": stream.log.head,
        "buffered_bytes": stream.log.size_bytes,
        "subscriptions": stream.settlement.subscriptions,
        "nodes": len(stream.downstreams),
        "relayed_nodes": stream.tree.relayed,
    }


def _link(channel: Channel, role: str, node_id: str | None) -> dict[str, Any]:
    link = channel.link
    return {
        "role": role,
        "id": node_id,
        "sent_bytes": link.sent_bytes,
        "received_bytes": link.received_bytes,
    }
