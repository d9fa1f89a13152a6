"""The areas of the cluster's subscriptions, for the dashboard's map."""

import asyncio
from itertools import islice

from msgspec.structs import replace

from nexusnotify.errors import NexusNotifyError
from nexusnotify.events import normal_pattern
from nexusnotify.node.accounts import Account
from nexusnotify.node.inspection.members import peers_of
from nexusnotify.node.inspection.sight import may_read_filter, viewer_of
from nexusnotify.node.parts import Parts
from nexusnotify.selectors.patterns import overlap
from nexusnotify.wire import messages as m
from nexusnotify_overlay.ports import Contact, UnreachableError

MAX_FENCES = 2000
_MAX_SCANNED = 20_000
_MAX_NODES = 128
_NODES_AT_ONCE = 8
_WITHIN_S = 3.0


def own_fences(core: Parts, query: m.ListFences) -> m.Fences:
    pattern = normal_pattern(query.pattern)
    found = m.Fences([], core.subscriptions.count > _MAX_SCANNED, peers_of(core))
    room_bytes = query.room_bytes
    for interest in islice(core.subscriptions.interests, _MAX_SCANNED):
        filter, theirs = interest.selector.filter, interest.selector.patterns
        if filter is None or filter.area is None:
            continue
        if not any(may_read_filter(query.viewer, one, core.acceptor) for one in interest.members):
            continue
        if shared := next((one for one in theirs if overlap(pattern, one)), None):
            room_bytes -= _add(
                found, m.Fence(shared, filter.area, filter.relation, filter.crs), room_bytes
            )
            if len(found.fences) == MAX_FENCES and found.cut_short:
                break
    return found


async def cluster_fences(core: Parts, account: Account, query: m.ListFences) -> m.Fences:
    """Addresses come only from nodes, so an asker cannot make this one dial anywhere."""
    query = replace(query, viewer=viewer_of(account))
    found = own_fences(core, query)
    query.room_bytes -= sum(map(_size_bytes, found.fences))
    waiting, found.peers = found.peers, []
    seen = {core.me.id, *(one.id for one in waiting)}
    deadline, asked_count = asyncio.get_running_loop().time() + _WITHIN_S, 1
    while waiting and asked_count < _MAX_NODES:
        asked, waiting = waiting[:_NODES_AT_ONCE], waiting[_NODES_AT_ONCE:]
        asked_count += len(asked)
        for answer in await asyncio.gather(*(_ask(core, one, query, deadline) for one in asked)):
            found.cut_short |= answer.cut_short
            for fence in answer.fences:
                query.room_bytes -= _add(found, fence, query.room_bytes)
            waiting += [one for one in answer.peers if one.id not in seen]
            seen.update(one.id for one in answer.peers)
    found.cut_short |= bool(waiting)
    return found


async def _ask(core: Parts, node: Contact, query: m.ListFences, deadline: float) -> m.Fences:
    try:
        async with asyncio.timeout_at(deadline):
            return await core.peers.ask(node, query, m.Fences)
    except (UnreachableError, NexusNotifyError, TimeoutError):
        return m.Fences([], True, [])


def _add(found: m.Fences, fence: m.Fence, room_bytes: int) -> int:
    """Return how much room it took."""
    size_bytes = _size_bytes(fence)
    if size_bytes > room_bytes or len(found.fences) >= MAX_FENCES:
        found.cut_short = True
        return 0
    found.fences.append(fence)
    return size_bytes


def _size_bytes(fence: m.Fence) -> int:
    return len(fence.area) + len(f"{fence.pattern}{fence.crs}".encode()) + 64
