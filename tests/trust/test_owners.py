"""With no secret, another user's or host's node is used only if it was asked for."""

import asyncio
import os
import socket
from contextvars import ContextVar

import pytest

from nexusnotify import NodeUnreachable
from nexusnotify.client import seeking
from nexusnotify.client.inspection import node_status
from nexusnotify.node.acceptor import Acceptor
from nexusnotify.security.authority import new_secret
from tests.support import Cluster, acquainted, take_data, until

ME = 1000, "here"
OTHER_USER, OTHER_HOST = (1001, "here"), (1000, "there")
strangers = pytest.mark.parametrize("stranger", [OTHER_USER, OTHER_HOST], ids=["user", "host"])

# A node's tasks and sockets keep the context in which it was started.
_who = ContextVar("who", default=ME)


@pytest.fixture(autouse=True)
def _several_owners(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(os, "geteuid", lambda: _who.get()[0], raising=False)
    monkeypatch.setattr(socket, "gethostname", lambda: _who.get()[1])


@pytest.fixture
def hellos(monkeypatch: pytest.MonkeyPatch) -> list:
    """Every hello that a node has judged, with the node's owner."""
    heard, judge = [], Acceptor._judge

    def noting(door, link, hello):
        heard.append((_who.get(), hello))
        return judge(door, link, hello)

    monkeypatch.setattr(Acceptor, "_judge", noting)
    return heard


async def node_of(who, cluster: Cluster, **settings):
    async def start():
        _who.set(who)
        return await cluster.node(**{"join": (), **settings})

    return await asyncio.create_task(start())


async def replaced(node, who, cluster: Cluster, **settings):
    await node._crash()
    return await node_of(who, cluster, listen=node.urls, **settings)


async def stays_alone(node, who, hellos: list) -> None:
    """Whoever has been turned away a few times has tried each of its ways."""
    await until(lambda: sum(owner == who for owner, _ in hellos) >= 5)
    status = node.status()
    assert (status["peers"], status["links"], status["sources"]) == ([], [], [])


@strangers
async def test_the_default_url_is_passed_by_but_works_when_given(cluster, monkeypatch, stranger):
    node = await node_of(stranger, cluster)
    monkeypatch.setattr(seeking, "DEFAULT_URL", node.urls[0])
    with pytest.raises(NodeUnreachable, match=r"another user or host.*NEXUSNOTIFY_NODE"):
        await node_status()
    assert (await node_status(node.urls))["id"] == node.id
    monkeypatch.setenv("NEXUSNOTIFY_NODE", node.urls[0])
    assert (await node_status())["id"] == node.id


async def test_the_default_url_is_passed_by_when_the_given_one_is_dead(
    cluster, monkeypatch, dead_url
):
    monkeypatch.setattr(seeking, "DEFAULT_URL", (await node_of(OTHER_USER, cluster)).urls[0])
    monkeypatch.setenv("NEXUSNOTIFY_NODE", dead_url)
    with pytest.raises(NodeUnreachable, match="another user or host"):
        await node_status()


@pytest.mark.parametrize(
    ("is_given", "has_secret"), [(False, False), (True, False), (False, True)], ids=str
)
async def test_a_source_waits_out_a_stranger_on_its_nodes_port(
    cluster, monkeypatch, hellos, is_given, has_secret
):
    mine = await cluster.node()
    monkeypatch.setattr(seeking, "DEFAULT_URL", mine.urls[0])
    source = cluster.source(mine if is_given else None)
    await source.publish("salary", 1)
    await source.flush()
    theirs = await replaced(mine, OTHER_USER, cluster, secret=new_secret() if has_secret else None)
    await stays_alone(theirs, OTHER_USER, hellos)
    mine = await replaced(theirs, ME, cluster)
    subscription = await cluster.receiver(mine).subscribe("salary", start="retained")
    assert await take_data(subscription, 1) == [1]


async def test_a_given_url_may_lead_to_the_same_user_on_a_new_host(cluster):
    old = await node_of((7, "container-1"), cluster)
    source = cluster.source(old)
    await source.advertise("e")
    new = await replaced(old, (7, "container-2"), cluster)
    await until(lambda: new.status()["sources"])


@strangers
async def test_only_a_client_that_was_given_a_url_moves_to_a_stranger_that_joined(
    cluster, monkeypatch, hellos, stranger
):
    mine = await cluster.node()
    theirs = await node_of(stranger, cluster, join=mine.urls)
    await acquainted([mine, theirs])
    monkeypatch.setattr(seeking, "DEFAULT_URL", mine.urls[0])
    sources = [cluster.source(mine, name="given"), cluster.source(None, name="default")]
    for source in sources:
        await source.advertise("e")
    await until(lambda: all(one._publisher.connection.seeker.neighbours for one in sources))
    await mine._crash()
    await until(lambda: sum(who == stranger and one.role == "source" for who, one in hellos) >= 4)
    assert [one["name"] for one in await until(lambda: theirs.status()["sources"])] == ["given"]


@strangers
async def test_a_stranger_on_a_neighbours_port_gets_no_client(cluster, hellos, stranger):
    first, second = await cluster.nodes(2)
    source = cluster.source(first)
    await source.advertise("e")
    await until(lambda: source._publisher.connection.seeker.neighbours)
    await first._crash()
    await stays_alone(await replaced(second, stranger, cluster), stranger, hellos)


@strangers
async def test_a_stranger_on_a_lost_peers_port_is_not_joined(cluster, hellos, stranger):
    first, second = await cluster.nodes(2)
    await stays_alone(await replaced(second, stranger, cluster), stranger, hellos)
    assert first.status()["peers"] == []


async def test_a_stranger_on_a_seeds_port_is_not_joined(cluster, hellos, caplog):
    seed, _ = await cluster.nodes(2)
    await stays_alone(await replaced(seed, OTHER_USER, cluster), OTHER_USER, hellos)
    assert "another user's node has taken that address over" in caplog.text


@strangers
async def test_a_stranger_that_once_joined_is_found_again_after_a_restart(cluster, stranger):
    mine = await cluster.node()
    theirs = await node_of(stranger, cluster, join=mine.urls)
    await acquainted([mine, theirs])
    await acquainted([mine, await replaced(theirs, stranger, cluster)])


async def test_with_a_secret_owners_play_no_part(cluster, monkeypatch):
    secret = new_secret()
    node = await node_of(OTHER_USER, cluster, secret=secret)
    monkeypatch.setattr(seeking, "DEFAULT_URL", node.urls[0])
    assert (await node_status(secret=secret))["id"] == node.id
