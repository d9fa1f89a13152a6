"""How clients find a node, and what they say when there is none."""

import asyncio
import socket

import pytest

from nexusnotify import (
    InvalidURL,
    NodeUnreachable,
    NotificationReceiver,
    NotificationSource,
    Refused,
)
from nexusnotify.client import seeking
from nexusnotify.tasks import now
from nexusnotify.transport.handshake import Handshake
from nexusnotify.transport.memory import MemoryTransport
from nexusnotify.wire.hello import Hello, Rejection
from tests.support import MEMORY, take_data, virtual

both_clients = pytest.mark.parametrize("client", [NotificationSource, NotificationReceiver])


def subscriptions(*nodes) -> list[int]:
    return [node.status()["subscriptions"] for node in nodes]


@both_clients
def test_constructing_a_client_needs_no_loop_and_no_socket(client, monkeypatch) -> None:
    monkeypatch.delattr(socket, "socket")
    monkeypatch.delattr(socket, "getaddrinfo")
    assert not client("tcp://localhost:1").connected


@both_clients
@pytest.mark.parametrize("node", ["", "localhost:1", "udp://localhost:1", [], 7, ["tcp://:1"]])
def test_a_wrong_url_is_refused_when_the_client_is_constructed(client, node) -> None:
    with pytest.raises(InvalidURL):
        client(node)


async def test_clients_connect_on_first_use_and_work_without_with(node) -> None:
    source, receiver = NotificationSource(node.urls[0]), NotificationReceiver(node.urls[0])
    assert not source.connected and not receiver.connected
    subscription = await receiver.subscribe("e")
    assert receiver.connected and not source.connected
    await source.publish("e", 1)
    assert await take_data(subscription, 1) == [1]
    assert source.connected
    await source.close()
    await receiver.close()


async def test_dead_and_silent_addresses_in_a_list_are_passed_over(cluster, node, dead_url) -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent_url = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        await cluster.receiver([dead_url, silent_url, *node.urls]).subscribe("e")
    assert subscriptions(node) == [1]


async def test_with_no_node_given_the_variable_comes_before_loopback(
    cluster, dead_url, monkeypatch
) -> None:
    named, default = await cluster.node(), await cluster.node(join=())
    monkeypatch.setattr(seeking, "DEFAULT_URL", default.urls[0])

    monkeypatch.setenv("NEXUSNOTIFY_NODE", named.urls[0])
    await cluster.receiver(None).subscribe("e")
    assert subscriptions(named, default) == [1, 0]

    monkeypatch.setenv("NEXUSNOTIFY_NODE", dead_url)
    await cluster.receiver(None).subscribe("e")
    monkeypatch.delenv("NEXUSNOTIFY_NODE")
    await cluster.receiver(None).subscribe("e")
    assert subscriptions(named, default) == [1, 2]


@pytest.mark.parametrize("call", ["subscribe", "advertise", "has_receivers", "flush"])
@virtual
async def test_an_unreachable_node_is_an_error_with_the_address_and_a_remedy(cluster, call) -> None:
    make = cluster.receiver if call == "subscribe" else cluster.source
    client, began = make("memory://nowhere", connect_timeout=2), now()
    with pytest.raises(NodeUnreachable, match=r"2 s.*memory://nowhere.*nexusnotify node"):
        await getattr(client, call)(*([] if call == "flush" else ["e"]))
    assert now() - began == pytest.approx(2)


@virtual
async def test_clients_that_start_before_their_node_wait_for_it(cluster) -> None:
    subscribing = asyncio.create_task(cluster.receiver("memory://late").subscribe("e"))
    await asyncio.sleep(3)
    await cluster.node(listen="memory://late")
    subscription = await subscribing
    await cluster.source("memory://late").publish("e", 1)
    assert await take_data(subscription, 1) == [1]


@virtual
async def test_a_refusal_raises_and_is_not_retried(cluster) -> None:
    hellos = []

    def refuse(handshake: Handshake, hello: Hello) -> None:
        hellos.append(hello)
        handshake.send(Rejection("not on the list"))
        handshake.link.close()

    listener = await MemoryTransport().listen(
        MEMORY, lambda link: Handshake(link, Hello, 1, refuse), exposed=False
    )
    receiver = cluster.receiver(listener.urls)
    for _ in range(2):
        with pytest.raises(Refused, match="not on the list"):
            await receiver.subscribe("e")
        await asyncio.sleep(10)
    listener.close()
    assert len(hellos) == 1


@virtual
async def test_heartbeats_keep_idle_links_open(cluster, caplog) -> None:
    caplog.set_level("INFO", "nexusnotify")
    here, there = await cluster.nodes(2, heartbeat=0.5)
    source, receiver = cluster.source(here), cluster.receiver(there)
    subscription = await receiver.subscribe("e")
    await source.advertise("e")
    await asyncio.sleep(120)
    assert "lost its node" not in caplog.text
    await source.publish("e", 1)
    assert (await subscription.receive(timeout=0.01)).data == 1
