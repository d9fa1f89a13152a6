"""Cluster names, events that stay at their node, and the addresses that nodes give out."""

import asyncio

import pytest

from nexusnotify import InvalidArgument, Refused, Timeout
from nexusnotify.client.inspection import list_events
from nexusnotify_transports import tcp
from tests.support import Transcript, acquainted, link_bytes, take_data, until, virtual


async def test_a_client_that_names_a_cluster_takes_no_other(cluster) -> None:
    ours, theirs = await cluster.node(cluster="ours"), await cluster.node(cluster="theirs", join=())
    with pytest.raises(Refused, match="'theirs', not 'ours'"):
        await cluster.receiver(theirs, cluster="ours").subscribe("e")
    await cluster.receiver(theirs.urls + ours.urls, cluster="ours").subscribe("e")
    assert (ours.status()["subscriptions"], theirs.status()["subscriptions"]) == (1, 0)


@pytest.mark.parametrize("start", ["now", "retained", "last"])
@virtual
async def test_a_local_event_reaches_only_its_own_node(cluster, start) -> None:
    home, away = await cluster.nodes(2)
    source = cluster.source(home)
    await source.advertise("robot/camera", local=True)

    async def publish() -> None:
        await source.publish("robot/camera", bytes(50_000))
        await source.publish("robot/battery", 80)
        await asyncio.sleep(1)

    if start != "now":
        await publish()
    near = await cluster.receiver(home).subscribe("robot/*", start=start)
    far = await cluster.receiver(away).subscribe("robot/*", start=start)
    if start == "now":
        await publish()
    assert await take_data(near, 2) == [bytes(50_000), 80]
    assert await take_data(far, 1) == [80]
    with pytest.raises(Timeout):
        await far.receive(5)
    assert link_bytes(home, "sent") < 20_000


@virtual
async def test_a_local_event_is_kept_out_of_the_register_and_of_others_listings(cluster) -> None:
    home, away = await cluster.nodes(2)
    source = cluster.source(home)
    presence = await cluster.receiver(away).presence("e/*")
    await cluster.receiver(away).subscribe("e/*")
    await source.advertise("e/local", local=True)
    assert not await source.has_receivers("e/local")
    with pytest.raises(Timeout):
        await presence.receive(5)
    assert [node._core.register.stored() for node in (home, away)] == [[], []]
    await source.advertise("e/shared")
    listed = [(await list_events(node.urls)).events for node in (home, away)]
    assert [(one["event"], len(one["replicas"])) for one in listed[0]] == [
        ("e/local", 0),
        ("e/shared", 2),
    ]
    assert [one["event"] for one in listed[1]] == ["e/shared"]


@virtual
async def test_a_local_event_stays_local_at_the_next_node_and_causes_no_gap_elsewhere(
    cluster,
) -> None:
    nodes = await cluster.nodes(3)
    source = cluster.source([*nodes[0].urls, *nodes[1].urls], buffer_bytes=2048)
    await source.advertise("e/local", local=True)
    await source.advertise("e/shared")
    async with await cluster.receiver(nodes[2]).subscribe("e/*") as subscription:
        cursor = subscription.cursor
    await asyncio.sleep(0.1)  # a cursor's time is in whole milliseconds
    for _ in range(100):
        await source.publish("e/local", bytes(100))
    await source.unadvertise("e/local")
    await nodes[0]._crash()
    await source.publish("e/shared")
    await source.flush()
    seen = await Transcript.of(cluster.receiver(nodes[2]), "e/*", start=cursor)
    await seen.read_to(101)
    # The crashed node shared a matching event while the reader was away, which is doubt.
    doubt, shared = seen.items
    assert (doubt.source, shared.event) == ("", "e/shared")
    assert "a node has gone" in doubt.reason


async def test_whether_an_event_is_local_cannot_change(cluster, node) -> None:
    source = cluster.source(node)
    await source.publish("shared")
    await source.advertise("local", local=True)
    for _ in range(2):
        for event, local in (("shared", True), ("local", False)):
            with pytest.raises(InvalidArgument, match="cannot change"):
                await source.advertise(event, local=local)
            await source.unadvertise(event)


async def test_a_node_that_cannot_be_dialled_back_is_told(cluster, dead_url, caplog) -> None:
    await cluster.node()
    hidden, open_ = await cluster.node(advertise=dead_url), await cluster.node()
    assert hidden.urls == [dead_url]
    await until(lambda: hidden.status()["reachable"] is False and open_.status()["reachable"])
    assert caplog.text.count("cannot be dialled back") == 1
    assert dead_url in caplog.text and "--advertise" in caplog.text


async def test_a_name_joins_all_of_its_addresses_and_is_resolved_again(
    cluster, monkeypatch
) -> None:
    addresses = []

    async def resolve(host):
        if host == "nodes.test" and not addresses:
            raise OSError("no such name")
        return list(addresses) if host == "nodes.test" else [host]

    monkeypatch.setattr(tcp, "addresses_of", resolve)
    first = await cluster.node()
    port = first.urls[0].rpartition(":")[2]
    name = f"tcp://nodes.test:{port}"
    # Two islands, and a node that the name also stands for.
    second = await cluster.node(listen=f"tcp://127.0.0.2:{port}", join=())
    joiner = await cluster.node(listen=f"tcp://127.0.0.3:{port}", join=name)
    addresses += ["127.0.0.3", "127.0.0.4", "127.0.0.1", "127.0.0.2"]
    await acquainted([first, second, joiner])
    del addresses[0]
    await cluster.receiver(name).subscribe("e")  # past the dead address
