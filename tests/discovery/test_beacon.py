"""Beacons and seekers on real sockets, each test in network namespaces of its own."""

import asyncio
import random
import socket
import time
from pathlib import Path

import pytest

from nexusnotify_overlay.discovery import allowance, answers, beacon, prober, records, ring
from nexusnotify_overlay.discovery.datagram import Card, Kind, encode, nonce_of
from nexusnotify_overlay.discovery.seek import seek
from nexusnotify_overlay.discovery.sockets import GROUP, MDNS_GROUPS, MDNS_PORT, PORT
from nexusnotify_overlay.ports import Contact
from tests.discovery.lab import Host, cleanup, isolated, lan, shell, switch
from tests.discovery.packets import capture, routed
from tests.discovery.parts import (
    CARD,
    CROWDED,
    FORGED_KEY,
    KEY,
    OTHER_KEY,
    WAYS,
    Station,
    damaged,
    response,
    sought,
    station,
)
from tests.support import until

either_way = pytest.mark.parametrize("way", WAYS)


def url(number):
    return f"tcp://10.77.0.{number}:8100"


async def udp_socket(host, address):
    sock = await host.do(socket.socket, socket.AF_INET, socket.SOCK_DGRAM)
    cleanup.enter_context(sock)
    sock.bind((address, 0))
    sock.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(address))
    return sock


def answers_in(packets, nonce):
    return [one for one in packets if one.kind == Kind.ANSWER and nonce in one.payload]


@isolated
async def test_a_search_stops_at_the_first_ring_that_answers():
    near, middle, far = await routed(3)
    packets = await capture(near)

    async def search_gives(urls, ttls, **options):
        async def attempt():
            packets.clear()
            found = await sought(near, mdns=False, **options)
            return (found, [one.ttl for one in packets if one.kind == Kind.QUESTION]) == (
                urls,
                ttls,
            )

        await until(attempt)  # on a busy machine, a node may miss its ring

    await station(far, "tcp://10.3.0.1:8100", mdns=False)
    await search_gives(["tcp://10.3.0.1:8100"], [1, 2, 4])
    await search_gives([], [1, 2, 2], max_ttl=2)
    await station(middle, "tcp://10.2.0.1:8100", load=5, mdns=False)
    await search_gives(["tcp://10.2.0.1:8100"], [1, 2])
    await station(near, "tcp://10.1.0.1:8100", load=10, mdns=False)
    await search_gives(["tcp://10.1.0.1:8100"], [])


@pytest.mark.network
@isolated
async def test_nodes_that_found_a_neighbour_go_on_to_the_outer_rings():
    near, _, far = await routed(3)
    prober.FIRST_PERIOD_S = prober.PERIOD_S = 0.2
    shell(f"ip link set {far.cable()} nomaster")
    ours = [await station(near, f"tcp://10.1.0.1:{n}", mdns=False) for n in (1, 2)]
    theirs = [await station(far, f"tcp://10.3.0.1:{n}", mdns=False) for n in (1, 2)]
    await until(lambda: all(one.found for one in ours + theirs))
    assert [len(one.found) for one in ours + theirs] == [1] * 4
    shell(f"ip link set {far.cable()} master net3")
    await until(lambda: all(len(one.found) > 1 for one in ours + theirs))


@either_way
@isolated
async def test_either_key_finds_a_node_that_has_both_and_no_other_key_does(way):
    (host, other) = lan(2)
    old = await station(host, url(1), keys=[KEY], **WAYS[way])
    new = await station(host, url(2), keys=[OTHER_KEY], **WAYS[way])
    await station(host, url(3), keys=[FORGED_KEY], **WAYS[way])
    both = await station(other, url(4), keys=[OTHER_KEY, KEY], **WAYS[way])
    await until(lambda: old.found and new.found and len(both.found) >= 2)
    assert (list(old.found), list(new.found)) == ([both.id], [both.id])
    assert set(both.found) == {old.id, new.id}


@either_way
@pytest.mark.parametrize("routable", [False, pytest.param(True, marks=pytest.mark.network)])
@isolated
async def test_ipv6_is_enough(way, routable):
    switch()
    hosts = [Host(f"h{n}").plug("lan", f"fe80::{n}/64 nodad") for n in (1, 2)]
    urls = ["tcp://127.0.0.1:8100", "tcp://[::1]:8100"]
    expected = "tcp://[fe80::1%eth0]:8100"
    if routable:
        expected = "tcp://[fd00::1]:8100"
        urls.insert(0, expected)
        for n, host in enumerate(hosts, 1):
            host.run(f"ip address add fd00::{n}/64 dev eth0 nodad")
    first = await station(hosts[0], *urls, **WAYS[way])
    assert await until(lambda: sought(hosts[1], **WAYS[way])) == [expected]
    second = await station(hosts[1], "tcp://[::1]:9", **WAYS[way])
    assert await until(lambda: second.found) == {first.id: (expected,)}


@pytest.mark.network
@either_way
@isolated
async def test_a_new_ipv6_link_is_used_once_its_address_is_confirmed(way):
    switch()
    hosts = [Host("h1"), Host("h2")]
    pair = [await station(host, f"tcp://[::1]:{n}", **WAYS[way]) for n, host in enumerate(hosts, 1)]
    for host in hosts:
        host.plug("lan", ipv6=True)
    await until(lambda: all(one.found for one in pair))
    assert pair[0].found[pair[1].id][0].endswith("%eth0]:2")


@either_way
@isolated
async def test_an_interface_may_come_go_and_come_back_with_another_address(way):
    beacon.RESCAN_S = 0.05
    (fixed,), roaming = lan(1), Host("roaming")
    home = await station(fixed, url(1), **WAYS[way])
    visitor = await station(roaming, "tcp://127.0.0.1:8100", **WAYS[way])
    for number in (2, 3):
        roaming.plug("lan", f"10.77.0.{number}/24")
        visitor.urls = expected = (url(number),)
        await until(lambda expected=expected: home.found.get(visitor.id) == expected)
        await until(lambda: visitor.found.pop(home.id, None))
        roaming.run("ip link delete eth0")


@either_way
@isolated
async def test_a_node_on_loopback_says_nothing_to_the_network(way):
    host, other = lan(2)
    packets = await capture(other)
    hidden = await station(host, "tcp://127.0.0.1:8100", exposed=False, **WAYS[way])
    # This one joins the groups on the real interface, so that the host hears them there.
    await station(host, url(1), keys=[OTHER_KEY])
    await until(lambda: sought(other, [OTHER_KEY], multicast=False))
    assert await until(lambda: sought(host, **WAYS[way])) == list(hidden.urls)
    await station(other, url(2))
    sock = await udp_socket(other, "10.77.0.2")
    sock.sendto(encode(Kind.QUESTION, KEY, bytes(16)), ("10.77.0.1", PORT))
    for address in ("10.77.0.1", MDNS_GROUPS[4]):
        sock.sendto(records.query(random.getrandbits(16)), (address, MDNS_PORT))
    assert await sought(other, [FORGED_KEY], max_ttl=1) == []
    sent = [one.payload for one in packets if one.source == "10.77.0.1"]
    assert sent and not [one for one in sent if KEY.name in one]
    assert hidden.found == {}


@isolated
async def test_answers_are_no_larger_than_questions_and_limited_in_rate():
    host, other = lan(2)
    await station(host, *CROWDED.node.urls, mdns=False)
    packets, sock = await capture(other), await udp_socket(other, "10.77.0.2")
    for size in (41, 100, 200, 600, 1024):
        sock.sendto(encode(Kind.QUESTION, KEY, b"%16d" % size, room=size), (GROUP, PORT))
    for size in (200, 600, 1024):
        (answer,) = await until(lambda size=size: answers_in(packets, b"%16d" % size))
        assert size - 40 < len(answer.payload) <= size

    allowance.PER_SENDER_PER_S, began = 10, time.monotonic()
    for number in range(80):
        sock.sendto(encode(Kind.QUESTION, KEY, b"flood%11d" % number, room=200), (GROUP, PORT))
    await until(lambda: sought(other, mdns=False, max_ttl=1))
    assert 0 < len(answers_in(packets, b"flood")) <= 10 * (2 + int(time.monotonic() - began))
    assert not answers_in(packets, b"%16d" % 41) + answers_in(packets, b"%16d" % 100)


@pytest.mark.network
@isolated
async def test_only_the_asker_can_call_an_answer_off():
    answers.SPREAD_S = 0.5
    host, other = lan(2)
    await station(host, url(1), load=1000, mdns=False)
    packets, sock = await capture(other), await udp_socket(other, "10.77.0.2")
    ours, theirs = b"o" * 16, b"t" * 16
    for token, shown in ((ours, ours), (theirs, nonce_of(theirs))):
        sock.sendto(encode(Kind.QUESTION, KEY, nonce_of(token)), (GROUP, PORT))
        sock.sendto(encode(Kind.ENOUGH, KEY, shown), (GROUP, PORT))
    await until(lambda: answers_in(packets, nonce_of(theirs)))
    sock.sendto(encode(Kind.QUESTION, KEY, b"a later question"), (GROUP, PORT))
    await until(lambda: answers_in(packets, b"a later question"))
    assert not answers_in(packets, nonce_of(ours))


@pytest.mark.network
@isolated
async def test_among_many_nodes_the_least_loaded_answer_and_the_rest_are_called_off():
    host, other = lan(2)
    prober.FIRST_PERIOD_S = prober.PERIOD_S = 1000
    answers.SPREAD_S, ring.RING_WAIT_S, ring.ALL_RINGS_S = 1.0, 5, 50
    loads = range(0, 600, 20)
    crowd = [await station(host, f"tcp://10.77.0.1:{n + 1}", load=n, mdns=False) for n in loads]
    await until(lambda: all(one.found for one in crowd))
    packets, ring.SPREAD_S = await capture(other), 1.0
    urls = await sought(other, mdns=False)
    assert urls[0] == crowd[0].urls[0]
    assert ring.ENOUGH_ANSWERS <= len(urls) < len(crowd) / 2
    assert [one.kind for one in packets].count(Kind.ENOUGH) == 1


@pytest.mark.network
@isolated
async def test_a_node_that_hears_others_probe_keeps_quiet_but_not_for_ever():
    host, other = lan(2)
    prober.FIRST_PERIOD_S = prober.PERIOD_S = 0.05
    packets, sock = await capture(other), await udp_socket(other, "10.77.0.2")
    allowance.PER_SENDER_PER_S = allowance.TOTAL_PER_S = 10_000
    await station(host, url(1), mdns=False)

    async def probes_in_twenty_periods():
        packets.clear()
        for _ in range(200):
            sock.sendto(encode(Kind.PROBE, KEY, random.randbytes(16), CARD), (GROUP, PORT))
            await asyncio.sleep(0.004)
        return sum(one.kind == Kind.PROBE and one.source == "10.77.0.1" for one in packets)

    async def is_quiet():
        return await probes_in_twenty_periods() == 0

    await until(lambda: sum(one.kind == Kind.PROBE for one in packets) > 8)
    await until(is_quiet)
    prober.LONGEST_QUIET_S = 0.1
    assert await probes_in_twenty_periods() > 0


@pytest.mark.network
@isolated
async def test_an_answer_to_an_earlier_question_is_not_believed():
    host, other = lan(2)
    listener = cleanup.enter_context(
        await host.do(socket.socket, socket.AF_INET, socket.SOCK_DGRAM)
    )
    listener.bind((GROUP, PORT))
    member = socket.inet_aton(GROUP) + socket.inet_aton("10.77.0.1")
    listener.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, member)
    listener.setblocking(False)
    search = asyncio.create_task(sought(other, mdns=False))
    question, asker = await asyncio.get_running_loop().sock_recvfrom(listener, 2000)
    for nonce, number in ((bytes(16), 8), (question[22:38], 9)):
        card = Card(Contact(bytes([number]) * 20, (url(number),)), 0)
        listener.sendto(encode(Kind.ANSWER, KEY, nonce, card), asker)
    assert await search == [url(9)]


@isolated
async def test_garbage_disturbs_nothing():
    allowance.PER_SENDER_PER_S = allowance.TOTAL_PER_S = 10_000
    host, other = lan(2)
    target = await station(host, url(1))
    await until(lambda: sought(other, multicast=False))
    sock, rng = await udp_socket(other, "10.77.0.2"), random.Random(1)
    for _ in range(1000):
        ring_data = encode(rng.choice(list(Kind)), FORGED_KEY, rng.randbytes(16), CARD)
        mdns_data = rng.choice([response(keys=[FORGED_KEY]), records.query(1)])
        sock.sendto(damaged(rng, ring_data), (GROUP, PORT))
        sock.sendto(damaged(rng, mdns_data), (MDNS_GROUPS[4], MDNS_PORT))
        await host.call(asyncio.sleep(0))
    for options in WAYS.values():
        assert await until(lambda options=options: sought(other, **options)) == [url(1)]
    assert target.found == {}


@pytest.mark.network
@isolated
async def test_ports_that_another_program_holds_do_not_stop_a_node_from_finding_others():
    host, other = lan(2)
    for port in (PORT, MDNS_PORT):
        squatter = await host.do(socket.socket, socket.AF_INET, socket.SOCK_DGRAM)
        cleanup.enter_context(squatter).bind(("", port))
    neighbour = await station(other, url(2))
    for number, options in enumerate(WAYS.values(), 3):
        deaf = await station(host, url(number), **options)
        await until(lambda deaf=deaf: neighbour.id in deaf.found)


@pytest.mark.network
@isolated
async def test_an_ordinary_dns_sd_browser_sees_a_node_come_and_go():
    from zeroconf import ServiceStateChange
    from zeroconf.asyncio import AsyncServiceBrowser, AsyncZeroconf

    host, other = lan(2)
    node, changes = await station(host, url(1), "tcp://127.0.0.1:8100", multicast=False), {}

    async def browse():
        def changed(name, state_change, **_):
            changes[state_change] = name

        async with (
            AsyncZeroconf(["10.77.0.2"]) as zeroconf,
            AsyncServiceBrowser(zeroconf.zeroconf, "_nexusnotify._tcp.local.", [changed]),
        ):
            name = await until(lambda: changes.get(ServiceStateChange.Added))
            info = await zeroconf.async_get_service_info("_nexusnotify._tcp.local.", name)
            assert (info.parsed_addresses(), info.port) == (["10.77.0.1"], 8100)
            await host.call(node.beacon.close())
            await until(lambda: ServiceStateChange.Removed in changes)

    await other.call(browse())


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@isolated
async def test_stopping_at_any_moment_leaves_no_task_or_socket(loop):
    shell("ip link add name eth0 up type veth", "ip address add 10.77.0.1/24 dev eth0")

    def held():
        return len(asyncio.all_tasks()), len(list(Path("/proc/self/fd").iterdir()))

    async def stop_after(turns):
        node = Station((url(1),)).beacon
        starting = asyncio.create_task(node.start())
        seeking = asyncio.create_task(seek([KEY], random.Random(1), multicast=turns % 2 == 0))
        for _ in range(turns):
            await asyncio.sleep(0)
        seeking.cancel()
        await node.close()
        await asyncio.wait([starting, seeking])
        starting.result()

    async def every_moment():
        await stop_after(1000)  # the loop opens some descriptors of its own on first use
        before = held()
        for turns in [*range(60), 1000]:
            await stop_after(turns)
            await asyncio.sleep(0.001)
            assert held() == before, turns

    run = asyncio.run if loop == "asyncio" else pytest.importorskip("uvloop").run
    await asyncio.to_thread(run, every_moment())
