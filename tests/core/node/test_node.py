"""A node's life: listening, joining, refusing and closing."""

import asyncio
import itertools
import socket

import pytest

from nexusnotify import (
    Closed,
    InvalidArgument,
    InvalidURL,
    ListenError,
    NotificationNode,
    NotificationReceiver,
    NotificationSource,
)
from tests.support import TCP, acquainted, take_data, until, virtual


def peers(node) -> set[str]:
    return {peer["id"] for peer in node.status()["peers"]}


async def test_an_embedded_node_serves_its_process_without_a_socket(monkeypatch) -> None:
    def no_socket(*_: object, **__: object) -> None:
        raise AssertionError("a socket was opened")

    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "__init__", no_socket)
        async with (
            NotificationNode() as node,
            NotificationReceiver(node) as receiver,
            NotificationSource(node) as source,
        ):
            subscription = await receiver.subscribe("building/*/enter")
            await source.publish("building/2.019/enter", {"person": "Tom"})
            assert await take_data(subscription, 1) == [{"person": "Tom"}]
            assert node.urls == []


async def test_a_node_that_only_joins_listens_on_a_free_loopback_port(cluster, node) -> None:
    joined = await cluster.node(listen=())
    (url,) = joined.urls
    assert url.startswith("tcp://127.0.0.1:")
    assert url not in (TCP, *node.urls)
    await acquainted([node, joined])


async def test_status_names_the_node_and_its_live_peers(cluster) -> None:
    first, second, third = await cluster.nodes(3)
    status = first.status()
    assert (status["id"], status["urls"]) == (first.id, first.urls)
    assert {one["id"]: one["urls"] for one in status["peers"]} == {
        second.id: second.urls,
        third.id: third.urls,
    }
    await third.close()
    await until(lambda: peers(first) == {second.id})


@pytest.mark.parametrize("order", ["".join(one) for one in itertools.permutations("abc")])
@virtual
async def test_a_chain_of_nodes_joins_in_any_start_order(cluster, order) -> None:
    seeds = {"a": [], "b": ["memory://a"], "c": ["memory://b"]}
    source, receiver = cluster.source("memory://a"), cluster.receiver("memory://c")
    for name in order:
        await cluster.node(listen=f"memory://{name}", join=seeds[name])
        if name == "a":
            await source.advertise("e")
        if name == "c":
            subscription = await receiver.subscribe("e")
        await asyncio.sleep(3)
    await acquainted(cluster.members)
    await source.publish("e", "hello")
    assert await take_data(subscription, 1) == ["hello"]


@virtual
async def test_nodes_that_start_together_with_one_list_of_seeds_form_one_cluster(cluster) -> None:
    urls = [f"memory://{number}-of-eight" for number in range(8)]
    nodes = await asyncio.gather(*(cluster.node(listen=url, join=urls) for url in urls))
    await acquainted(nodes)
    assert all(node.id not in peers(node) for node in nodes)


async def test_a_node_joins_a_seed_that_starts_listening_later(cluster) -> None:
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        early = await cluster.node(join=url)
        assert peers(early) == set()
    await acquainted([early, await cluster.node(listen=url, join=())])


@virtual
async def test_nodes_of_different_clusters_do_not_mix(cluster) -> None:
    ours, theirs = await cluster.node(cluster="ours"), await cluster.node(cluster="theirs")
    await asyncio.sleep(30)
    assert peers(ours) == peers(theirs) == set()


async def test_a_port_in_use_is_an_error_that_frees_the_other_addresses(cluster, node) -> None:
    with pytest.raises(ListenError, match=f"{node.urls[0]}.*in use.*port 0"):
        await NotificationNode(["memory://freed", node.urls[0]]).start()
    assert (await cluster.node(listen="memory://freed")).urls == ["memory://freed"]


async def test_listening_off_loopback_needs_insecure() -> None:
    with pytest.raises(InvalidArgument, match=r"0\.0\.0\.0.*loopback.*insecure"):
        await NotificationNode("tcp://0.0.0.0:0").start()


@pytest.mark.parametrize("argument", ["listen", "join"])
@pytest.mark.parametrize("url", ["127.0.0.1:1", "pigeon://loft", "tcp://127.0.0.1", 1, [None]])
def test_a_wrong_url_is_refused_when_the_node_is_constructed(argument, url) -> None:
    with pytest.raises(InvalidURL):
        NotificationNode(**{argument: url})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("cluster", ""), ("cluster", 1), ("insecure", "no"), ("memory_bytes", 1000)],
        *[("lease", 0), ("lease", float("nan")), ("retention", -1), ("heartbeat", "3")],
    ],
)
def test_a_wrong_setting_is_named(name, value) -> None:
    with pytest.raises(InvalidArgument, match=name):
        NotificationNode(**{name: value})


async def test_a_closed_node_frees_its_port_and_cannot_be_used_again(cluster, node) -> None:
    await cluster.receiver(node).subscribe("e")
    await node.close()
    await node.close()
    with pytest.raises(Closed):
        node.status()
    with pytest.raises(Closed):
        await node.start()
    assert (await cluster.node(listen=node.urls, join=())).urls == node.urls


@pytest.mark.parametrize("turns", range(0, 24, 2))
@pytest.mark.parametrize("how", ["cancel", "close"])
@virtual
async def test_interrupting_a_start_leaves_nothing_running(cluster, how, turns) -> None:
    seed = await cluster.node()
    node = NotificationNode("memory://interrupted", seed.urls)
    starting = asyncio.create_task(node.start())
    for _ in range(turns):
        await asyncio.sleep(0)
    if how == "cancel":
        starting.cancel()
        await asyncio.wait([starting])
    await node.close()
    await asyncio.wait([starting], timeout=30)
    assert starting.cancelled() or isinstance(starting.exception(), Closed | None)
    await until(lambda: not peers(seed))
    await cluster.node(listen="memory://interrupted")


async def test_a_node_that_is_closed_while_it_opens_its_port_does_not_go_on_to_run() -> None:
    node = NotificationNode(TCP)
    starting = asyncio.create_task(node.start())
    await asyncio.sleep(0)
    await node.close()
    (outcome,) = await asyncio.gather(starting, return_exceptions=True)
    assert isinstance(outcome, Closed | None)
    for url in node.urls:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))).close()


async def test_an_embedded_node_is_in_the_cluster_that_its_clients_expect(cluster, monkeypatch):
    monkeypatch.setenv("NEXUSNOTIFY_CLUSTER", "depot")
    node = await cluster.node()
    await cluster.receiver(node).subscribe("a")
    assert node.status()["cluster"] == "depot"
    assert (await cluster.node(join=(), cluster="yard")).status()["cluster"] == "yard"
