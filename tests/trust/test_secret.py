"""With a secret, every link is mutual TLS 1.3, and nobody else gets in or listens in."""

import asyncio
import logging
import ssl
from urllib.parse import urlsplit

import pytest

from nexusnotify import InvalidArgument, NotificationNode, Refused
from nexusnotify.client.inspection import node_status
from nexusnotify.security.authority import authorities, new_secret
from nexusnotify.security.tokens import issue_token
from tests.support import acquainted, take, take_data, until

SECRET, OTHER = new_secret(), new_secret()


async def test_notifications_of_every_size_cross_a_secured_cluster(cluster) -> None:
    nodes = await cluster.nodes(2, secret=SECRET)
    subscription = await cluster.receiver(nodes[1], secret=SECRET).subscribe("e")
    source = cluster.source(nodes[0], secret=SECRET)
    sent = [bytes([size % 251]) * size for size in (0, 1, 16_383, 16_384, 70_000, 2**20) * 5]
    for data in sent:
        await source.publish("e", data)
    assert await take_data(subscription, len(sent)) == sent


async def test_the_port_speaks_tls_1_3_and_nothing_older(cluster) -> None:
    address = urlsplit((await cluster.node(secret=SECRET)).urls[0])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    (authority,) = authorities(SECRET)
    context.load_verify_locations(cadata=authority.der)
    options = {"ssl": context, "server_hostname": authority.server_name}
    _, writer = await asyncio.open_connection(address.hostname, address.port, **options)
    assert writer.get_extra_info("ssl_object").version() == "TLSv1.3"
    writer.transport.abort()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        await asyncio.open_connection(address.hostname, address.port, **options)


@pytest.mark.parametrize("secret", [SECRET, None], ids=["secured", "plain"])
async def test_a_capture_shows_ids_data_and_tokens_only_without_a_secret(cluster, secret) -> None:
    address, captured = urlsplit((await cluster.node(secret=secret)).urls[0]), bytearray()

    async def copy(reader, writer) -> None:
        while data := await reader.read(65536):
            captured.extend(data)
            writer.write(data)
        writer.close()

    async def tap(reader, writer) -> None:
        far_reader, far_writer = await asyncio.open_connection(address.hostname, address.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(tap, "127.0.0.1", 0) as server:
        url = f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        token = secret and issue_token(secret, publish=["**"], ttl_s=60)
        async with (
            cluster.receiver(url, secret=secret) as receiver,
            cluster.source(url, token=token) as source,
        ):
            subscription = await receiver.subscribe("vault/door")
            await source.publish("vault/door", "combination")
            await take(subscription, 1)
    assert (b"vault/door" in captured, b"combination" in captured) == (not secret, not secret)
    assert b"nnt1" not in captured


@pytest.mark.parametrize(
    ("nodes_secret", "given", "why"),
    [
        (SECRET, None, "its cluster has a secret"),
        (SECRET, OTHER, "its secret is not the one"),
        (SECRET, "hunter2", "malformed"),
        (None, SECRET, "it has no secret"),
    ],
    ids=["none", "wrong", "malformed", "needless"],
)
async def test_a_wrong_secret_is_refused_at_once_and_disturbs_nobody(
    cluster, nodes_secret, given, why, caplog
) -> None:
    caplog.set_level(logging.DEBUG)
    node = await cluster.node(secret=nodes_secret)
    subscription = await cluster.receiver(node, secret=nodes_secret).subscribe("e")
    options = {"secret": given, "connect_timeout": None}
    for call in (
        lambda: cluster.receiver(node, **options).subscribe("e"),
        lambda: cluster.source(node, **options).advertise("e"),
        lambda: node_status(node.urls, secret=given),
    ):
        with pytest.raises(Refused, match=why) as refusal:
            await call()
        told = f"{refusal.value} {caplog.text} {node.status()} {node!r} {node._settings!r}"
        assert not any(secret[-20:] in told for secret in (SECRET, OTHER, "hunter2"))
    await cluster.source(node, secret=nodes_secret).publish("e", 1)
    assert await take_data(subscription, 1) == [1]


@pytest.mark.parametrize("secret", [OTHER, None], ids=["another", "none"])
async def test_a_node_with_another_secret_does_not_join_and_says_why(
    cluster, secret, caplog
) -> None:
    first, second = await cluster.node(secret=SECRET), await cluster.node(secret=secret)
    await until(lambda: "refused" in caplog.text and "secret" in caplog.text)
    assert first.status()["peers"] == second.status()["peers"] == []


@pytest.mark.parametrize("secret", ["", "password", SECRET[:-1], f"{SECRET} x", 7], ids=range(5))
def test_a_node_takes_only_a_generated_secret(secret) -> None:
    with pytest.raises(InvalidArgument, match="secret") as error:
        NotificationNode(secret=secret)
    assert SECRET[10:30] not in str(error.value)


async def test_the_variables_stand_in_for_arguments(cluster, monkeypatch, tmp_path) -> None:
    (tmp_path / "secret").write_text(SECRET + "\r\n", encoding="utf-16")
    monkeypatch.setenv("NEXUSNOTIFY_SECRET_FILE", str(tmp_path / "secret"))
    node = await cluster.node()
    assert (await node_status(node.urls))["secure"]
    monkeypatch.setenv("NEXUSNOTIFY_SECRET", OTHER)
    with pytest.raises(Refused):
        await node_status(node.urls)
    assert await node_status(node.urls, secret=SECRET)
    monkeypatch.setenv("NEXUSNOTIFY_TOKEN", issue_token(SECRET, subscribe=["e"], ttl_s=60))
    assert (await node_status(node.urls))["links"] == []
    with pytest.raises(Refused, match="neither"):
        await node_status(node.urls, secret="")


async def test_clients_of_an_embedded_node_need_no_credentials(cluster) -> None:
    node = await cluster.node(secret=SECRET)
    subscription = await cluster.receiver([node]).subscribe("e")
    await cluster.source([node]).publish("e", 1)
    assert await take_data(subscription, 1) == [1]


async def test_a_cluster_changes_its_secret_a_node_at_a_time(cluster, error_log) -> None:
    nodes, both = await cluster.nodes(3, secret=SECRET), f"{OTHER},{SECRET}"
    old_token = issue_token(SECRET, subscribe=["e"], ttl_s=600)
    subscription = await cluster.receiver(nodes[0], secret=both).subscribe("e")
    on_old_token = await cluster.receiver(nodes[1], token=old_token).subscribe("e")
    source, number = cluster.source(nodes[2], secret=both), 0
    for secret in (both, OTHER):
        for index in range(3):
            number += 1
            await source.publish("e", number)
            assert await take_data(subscription, 1) == [number]
            if secret == both:
                assert await take_data(on_old_token, 1) == [number]
            await nodes[index].close()
            nodes[index] = await cluster.node(
                listen=nodes[index].urls, join=nodes[index - 1].urls, secret=secret
            )
            await acquainted(nodes)
    with pytest.raises(Refused):
        await take(on_old_token, 100)
    assert error_log.claim("has ended")
    with pytest.raises(Refused):
        await node_status(nodes[0].urls, secret=SECRET)
