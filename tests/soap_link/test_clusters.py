"""Which transport each pair uses, and who is let in over SOAP."""

import socket

import aiohttp
import pytest

from nexusnotify import NotificationNode, Refused
from nexusnotify.client.inspection import node_status
from nexusnotify.security.authority import Anchor, authorities, listening_context, new_secret
from nexusnotify.security.credentials import Credentials
from nexusnotify.transport import Tls, Trust
from nexusnotify.transport.handshake import preference
from nexusnotify.transport.registry import installed_transport
from nexusnotify_transports.soap.link_envelope import envelope
from tests.support import TCP, acquainted, has_ipv6, take_data, until
from tests.transports.links import Recorder

SOAP = "http://127.0.0.1:0"


def schemes(node: NotificationNode, *roles: str) -> set[str]:
    core = node._core
    channels = [one for one, client in core.acceptor.clients.items() if client.hello.role in roles]
    channels = channels if roles else [session.channel for session in core.peers.sessions]
    return {one.link.remote.partition(":")[0] for one in channels if one.open}


async def passes_on(cluster, here, there, **access) -> None:
    subscription = await cluster.receiver(there, **access).subscribe("e")
    await cluster.source(here, **access).publish("e", "hello")
    assert await take_data(subscription, 1) == ["hello"]


def test_what_both_offer_comes_first_and_then_tcp() -> None:
    urls = ["http://a:1/soap", "tcp://a:2", "https://b:1/soap", "tcp://b:2"]
    for own in ([TCP], [SOAP, TCP], []):
        assert sorted(urls, key=preference(own)) == urls[1::2] + urls[::2]
    assert sorted(urls, key=preference([SOAP])) == urls[::2] + urls[1::2]


@pytest.mark.parametrize(
    ("first", "second", "used"),
    [
        ([SOAP], [SOAP], "http"),
        ([SOAP], [TCP, SOAP], "http"),
        ([TCP, SOAP], [SOAP], "http"),
        ([SOAP, TCP], [SOAP, TCP], "tcp"),
        ([SOAP, TCP], [TCP], "tcp"),
    ],
)
async def test_a_pair_that_met_by_soap_uses_the_best_that_both_offer(cluster, first, second, used):
    seed = await cluster.node(listen=first)
    joiner = await cluster.node(listen=second, join=[u for u in seed.urls if u.startswith("http")])
    await passes_on(cluster, seed, joiner)
    await until(lambda: schemes(seed) == schemes(joiner) == {used})
    assert joiner._core.peers.lost_at(bytes.fromhex(seed.id)) is None


async def test_soap_is_kept_where_the_tcp_port_cannot_be_reached(cluster) -> None:
    seed = await cluster.node(listen=[TCP, SOAP])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hidden = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        seed._core.acceptor._public[0].refresh = lambda: None
        seed._core.acceptor._public[0].urls = (hidden,)
        await until(lambda: hidden in seed._core.me.urls)
        joiner = await cluster.node(listen=[TCP, SOAP], join=seed.urls[1:])
        await until(lambda: joiner._core.peers.reachable)
        await passes_on(cluster, seed.urls[1], joiner)
        assert "http" in schemes(joiner)


async def test_nodes_with_nothing_in_common_dial_what_the_other_offers(cluster) -> None:
    nodes = [await cluster.node(listen=url) for url in (SOAP, TCP, SOAP)]
    await acquainted(nodes)
    await passes_on(cluster, nodes[1], nodes[2])


@pytest.mark.parametrize(("given", "used"), [(0, "tcp"), (1, "http")])
async def test_a_client_that_moves_keeps_to_its_transport(cluster, monkeypatch, given, used):
    # A busy machine must not let the second choice overtake the first.
    monkeypatch.setattr("nexusnotify.transport.handshake._STAGGER_S", 20)
    first, second = await cluster.nodes(2, listen=[TCP, SOAP])
    await cluster.receiver(first.urls[given]).subscribe("e")
    await first.close()
    assert await until(lambda: schemes(second, "receiver")) == {used}


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no ::1")
async def test_a_cluster_runs_on_ipv6(cluster) -> None:
    await passes_on(cluster, *await cluster.nodes(2, listen="http://[::1]:0"))


async def test_a_cluster_with_a_secret_runs_on_mutual_tls(cluster) -> None:
    secret = new_secret()
    here, there = await cluster.nodes(2, listen=SOAP, secret=secret)
    await passes_on(cluster, here, there, secret=secret)
    links = [one.channel.link for node in (here, there) for one in node._core.peers.sessions]
    assert {link.trust for link in links} == {Trust.SECRET}


@pytest.mark.parametrize(
    ("held", "given", "cause"),
    [
        (True, True, "its secret is not the one"),
        (True, False, "its cluster has a secret"),
        (False, True, "it has no secret"),
    ],
)
async def test_the_wrong_credentials_are_refused_in_words(cluster, held, given, cause) -> None:
    node = await cluster.node(listen=SOAP, secret=new_secret() if held else None)
    with pytest.raises(Refused, match=cause):
        await node_status(node.urls[0], secret=new_secret() if given else "")


async def test_only_a_certificate_earns_trust_and_a_link_id_does_not() -> None:
    secret, accepted, transport = new_secret(), [], installed_transport(SOAP)
    (authority,) = authorities(secret)
    tls = Tls(listening_context([authority]))
    listener = await transport.listen(SOAP, accepted.append, exposed=False, tls=tls)
    ways = [Credentials.of_secret(secret), Credentials([Anchor.from_der(authority.der)])]
    links = [await transport.dial(listener.urls[0], tls=way.attempts()[0]) for way in ways]
    links.append(await transport.dial(listener.urls[0]))
    assert [link.trust for link in accepted] == [Trust.SECRET, Trust.PRIVATE, Trust.NONE]
    assert [link.trust for link in links] == [Trust.SECRET, Trust.SECRET, Trust.NONE]

    body = envelope("send", bytes(4), link=links[0]._transport._id, offset=0)
    options = {"data": body, "headers": {"Content-Type": "text/xml"}}
    async with aiohttp.request("POST", f"{listener.urls[0]}/link", **options) as response:
        assert "unknown" in await response.text()

    recorders = [Recorder(link) for link in (*links, *accepted)]
    for link in links:
        link.abort()
    await until(lambda: all(one.reasons for one in recorders))
    listener.close()
    await listener.wait_closed()
