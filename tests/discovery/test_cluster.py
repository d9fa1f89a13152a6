"""Real nodes and clients that are given no address. With `-s`, the tests print how long it took."""

import asyncio
import shutil
import time
from contextlib import contextmanager

import pytest

from nexusnotify import NotificationNode, NotificationReceiver, NotificationSource
from nexusnotify.client.inspection import node_status
from tests.discovery.commands import (
    greeting_crosses,
    kill,
    node,
    one_cluster,
    output,
    publish,
    reached,
    start,
    subscriber,
    use_a_secret,
)
from tests.discovery.lab import PATH, Host, cleanup, isolated, lan, shell, switch
from tests.discovery.packets import capture, routed
from tests.support import take_data, until

ONLY = {"ring": "--no-mdns", "mdns": "--no-multicast"}
heavy = pytest.mark.network
RING_BY_DEFAULT = ["ring", pytest.param("mdns", marks=heavy)]


@contextmanager
def timed(what):
    began = time.monotonic()
    yield
    print(f"\n{what}: {time.monotonic() - began:.2f} s", end=" ", flush=True)


@isolated
async def test_bare_commands_work_together_with_only_loopback():
    host = Host("alone")
    with timed("two nodes, sub and pub"):
        first, second = await asyncio.gather(node(host), node(host))
        await greeting_crosses(host, host)
        await one_cluster([first, second])
    default, other = sorted([first, second], key=lambda one: one.urls[0] != "tcp://127.0.0.1:8100")
    assert default.urls[0] == "tcp://127.0.0.1:8100" != other.urls[0]
    assert [default.urls[1], other.urls[1]].count("http://127.0.0.1:8180/soap") == 1
    await kill(default.process)
    assert (await until(lambda: reached(host)))["urls"] == other.urls


@isolated
async def test_an_embedded_node_has_joined_by_the_time_it_has_started():
    async with NotificationNode(discovery=True) as first, NotificationReceiver(first) as receiver:
        subscription = await receiver.subscribe("a")
        async with NotificationNode(discovery=True) as second, NotificationSource(second) as source:
            assert [peer["id"] for peer in second.status()["peers"]] == [first.id]
            await source.publish("a", 1)
            assert (await source.flush()).delivered == 1
        assert await take_data(subscription, 1) == [1]


@pytest.mark.parametrize("way", ONLY)
@isolated
async def test_five_hosts_form_one_cluster_by_one_way_alone(way):
    *hosts, client = lan(6)
    use_a_secret()
    packets = await capture(client)
    with timed(f"five nodes by {way}"):
        nodes = await asyncio.gather(*(node(host, ONLY[way]) for host in hosts))
        with timed("of which after the last was ready"):
            await one_cluster(nodes)
    assert {one.port for one in packets} & {8101, 5353} == {8101 if way == "ring" else 5353}
    with timed("a client on a sixth host"):
        status = await until(lambda: reached(client))
    assert len(status["peers"]) == 4


@isolated
async def test_clusters_with_other_names_or_secrets_never_mix():
    *hosts, client = lan(3)
    ours, theirs = use_a_secret(), use_a_secret()
    domains = [
        {"cluster": "default", "secret": ours},
        {"cluster": "default", "secret": theirs},
        {"cluster": "other", "secret": ours},
    ]

    async def embedded(host, domain):
        made = await host.do(lambda: NotificationNode(discovery=True, **domain))
        cleanup.push_async_callback(lambda: host.call(made.close()))
        await host.call(made.start())
        return made

    async def peers(host, one):
        return {peer["id"] for peer in (await host.do(one.status))["peers"]}

    pairs = [[await embedded(host, domain) for host in hosts] for domain in domains]
    for domain, pair in zip(domains, pairs, strict=True):
        await until(lambda pair=pair: peers(hosts[0], pair[0]))
        await until(lambda pair=pair: peers(hosts[1], pair[1]))
        found = await until(lambda domain=domain: reached(client, **domain))
        assert found["id"] in {one.id for one in pair}
    assert await reached(client, cluster="other", secret=theirs) is None
    for one, other in pairs:
        assert (await peers(hosts[0], one), await peers(hosts[1], other)) == ({other.id}, {one.id})


@heavy
@isolated
async def test_nodes_and_clients_find_a_node_two_routers_away():
    near, _, far = await routed(3)
    use_a_secret()
    distant = await node(far)
    with timed("a client, two routers away"):
        assert set((await until(lambda: reached(near)))["urls"]) == set(distant.urls)
    local = await node(near)
    with timed("a node, two routers away"):
        await one_cluster([local, distant])
    await greeting_crosses(near, far)


@heavy
@isolated
async def test_twenty_nodes_started_at_once_form_one_cluster():
    hosts = lan(20)
    use_a_secret()
    with timed("twenty nodes"):
        nodes = await asyncio.gather(*map(node, hosts))
        with timed("of which after the last was ready"):
            await one_cluster(nodes, 60)
    await greeting_crosses(hosts[0], hosts[-1])


@heavy
@pytest.mark.parametrize("way", ONLY)
@isolated
async def test_groups_that_formed_apart_merge(way):
    hosts = lan(4)
    use_a_secret()
    switch("island")
    shell(*(f"ip link set {host.cable()} master island" for host in hosts[2:]))
    nodes = await asyncio.gather(*(node(host, ONLY[way]) for host in hosts))
    await one_cluster(nodes[:2])
    await one_cluster(nodes[2:])
    await asyncio.sleep(8)  # past the quick probes that follow a start
    shell(*(f"ip link set {host.cable()} master lan" for host in hosts[2:]))
    with timed(f"merging by {way}"):
        await one_cluster(nodes)


@isolated
async def test_five_dead_addresses_do_not_hide_the_live_one():
    host, client = lan(2)
    use_a_secret()
    # Nobody has these, so dialling them meets silence and not a refusal.
    urls = [f"tcp://10.77.0.{number}:8100" for number in (11, 12, 13, 14, 15, 1)]
    await node(host, *(f"--advertise={url}" for url in urls))
    with timed("by discovery"):
        assert (await until(lambda: reached(client)))["urls"] == urls
    with timed("given the six in the worst order"):
        assert (await client.call(node_status(urls)))["urls"] == urls


@pytest.mark.skipif(not shutil.which("nft", path=PATH), reason="nft is not installed")
@isolated
async def test_clients_fail_over_to_a_node_behind_a_port_mapping():
    first_host, gateway, client = lan(3)
    hidden_host = Host("hidden").plug(switch("private"), "192.168.0.2/24")
    hidden_host.run("ip route add default via 192.168.0.1")
    gateway.plug("private", "192.168.0.1/24", device="eth1").run(
        "echo 1 > /proc/sys/net/ipv4/ip_forward",
        "nft 'add table ip nat'",
        "nft 'add chain ip nat inward { type nat hook prerouting priority -100; }'",
        "nft 'add chain ip nat outward { type nat hook postrouting priority 100; }'",
        "nft 'add rule ip nat inward iifname eth0 tcp dport 18100 dnat to 192.168.0.2:8100'",
        "nft 'add rule ip nat outward oifname eth0 masquerade'",
    )
    use_a_secret()
    public = "tcp://10.77.0.2:18100"
    first, hidden = await asyncio.gather(
        node(first_host), node(hidden_host, f"--advertise={public}", "--join=tcp://10.77.0.1:8100")
    )
    await one_cluster([first, hidden])
    listening = await subscriber(client, "--count=1")
    await kill(first.process)
    await publish(hidden_host, "through the mapping")
    assert "through the mapping" in await output(listening)


@pytest.mark.parametrize("way", RING_BY_DEFAULT)
@isolated
async def test_peers_on_each_network_of_a_host_get_an_address_they_can_reach(way):
    sides = [Host(f"h{n}").plug(switch(f"net{n}"), f"10.{n}.0.1/24") for n in (1, 2)]
    both = Host("both").plug("net1", "10.1.0.2/24").plug("net2", "10.2.0.2/24", device="eth1")
    use_a_secret()
    middle = await node(both, ONLY[way])
    for side in sides:
        assert set((await until(lambda side=side: reached(side)))["urls"]) == set(middle.urls)
    await asyncio.gather(*(node(side, ONLY[way]) for side in sides))

    async def has_both():
        return len(await middle.peers()) == 2

    await until(has_both)
    listening = await asyncio.gather(*(subscriber(side, "--count=1") for side in sides))
    await publish(both, "to each side")
    assert ["to each side" in await output(one) for one in listening] == [True, True]


@pytest.mark.parametrize(
    ("way", "address"),
    [
        ("ring", "10.77.0.9"),
        pytest.param("ring", "10.77.0.1", marks=heavy),
        pytest.param("mdns", "10.77.0.9", marks=heavy),
        pytest.param("mdns", "10.77.0.1", marks=heavy),
    ],
)
@isolated
async def test_announcements_resume_when_the_network_is_back(way, address):
    laptop, desktop = lan(2)
    use_a_secret()
    sleeper = await node(laptop, ONLY[way])
    laptop.run("ip link set eth0 down")
    # The two have never met, so redialling a lost peer cannot be what joins them.
    newcomer = await node(desktop, ONLY[way])
    assert await newcomer.peers() == set()
    packets = await capture(desktop)
    laptop.run(
        "ip address flush dev eth0", f"ip address add {address}/24 dev eth0", "ip link set eth0 up"
    )
    with timed(f"waking at {address}, by {way}"):
        await one_cluster([sleeper, newcomer])
    await until(lambda: any(one.source == address for one in packets))
    await greeting_crosses(desktop, laptop)


@heavy
@isolated
async def test_a_node_without_discovery_is_not_found():
    host, client = lan(2)
    use_a_secret()
    packets = await capture(client)
    await node(host, "--no-discovery")
    with timed("a search that finds nothing"):
        assert await reached(client) is None
    assert await (await start(client, "status")).wait() == 1
    assert {one.source for one in packets} == {"10.77.0.2"}
