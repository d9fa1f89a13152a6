"""Questions about a node and its cluster. They fail at once if no node is there."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from nexusnotify.client.seeking import REMEDY, NodeArgument, Seeker
from nexusnotify.errors import NodeUnreachable, Refused
from nexusnotify.selectors.patterns import given_patterns
from nexusnotify.transport.channel import Channel, LinkClosed, Session
from nexusnotify.transport.handshake import DialError
from nexusnotify.wire import messages as m
from nexusnotify.wire.node_ids import shown_id
from nexusnotify_overlay.ports import Contact


@dataclass(frozen=True)
class EventList:
    events: list[dict[str, Any]]
    unreachable: list[dict[str, Any]]


async def node_status(
    node: NodeArgument = None,
    *,
    cluster: str | None = None,
    secret: str | None = None,
    token: str | None = None,
) -> dict[str, Any]:
    async with inspecting(Seeker("inspector", node, cluster, secret, token)) as channel:
        return await channel.ask(m.GetStatus(), dict[str, Any])


async def list_events(
    node: NodeArgument = None,
    pattern: str = "**",
    *,
    cluster: str | None = None,
    secret: str | None = None,
    token: str | None = None,
) -> EventList:
    (pattern,) = given_patterns([pattern])
    events: dict[str, dict[str, Any]] = {}
    unreachable: dict[str, dict[str, Any]] = {}
    answered: set[str] = set()
    async with inspecting(Seeker("inspector", node, cluster, secret, token)) as channel:
        for owner in await channel.ask(m.FindAdvertisers(pattern), list[Contact]):
            try:
                async for listed in _pages(channel, pattern, owner):
                    replicas = list(
                        {one["id"]: one for one in map(_node, listed.replicas)}.values()
                    )
                    blank = {"event": listed.event, "sources": [], "replicas": replicas}
                    events.setdefault(listed.event, blank)["sources"] += [
                        {
                            "id": source.hex(),
                            "name": name,
                            "state": state.name.lower(),
                            "node": _node(owner),
                        }
                        for source, name, state in listed.sources
                    ]
            except NodeUnreachable:
                unreachable[shown_id(owner.id)] = _node(owner)
            else:
                answered.add(shown_id(owner.id))
    # The register lists a node's earlier run until its lease ends.
    silent = [node for name, node in unreachable.items() if name not in answered]
    return EventList([events[event] for event in sorted(events)], silent)


async def _pages(channel: Channel, pattern: str, owner: Contact) -> AsyncIterator[m.Listed]:
    after = ""
    while page := await channel.ask(m.ListEvents(pattern, after, owner.id), list[m.Listed]):
        after = page[-1].event
        for listed in page:
            yield listed


def _node(contact: Contact) -> dict[str, Any]:
    return {"id": shown_id(contact.id), "urls": list(contact.urls)}


@asynccontextmanager
async def inspecting(seeker: Seeker) -> AsyncIterator[Channel]:
    channel = await _dial(seeker)
    channel.serve(Session())
    try:
        yield channel
    except LinkClosed as error:
        raise NodeUnreachable(f"the node at {channel.link.remote} went away ({error})") from None
    finally:
        channel.close("done")
        await channel.wait_closed()


async def _dial(seeker: Seeker) -> Channel:
    try:
        return (await seeker.connect())[0]
    except DialError as error:
        if error.refusal:
            raise Refused(error.refusal) from None
        raise NodeUnreachable(f"no node answered ({error}); {REMEDY}") from None
