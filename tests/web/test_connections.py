"""Broken, oversized and slow requests. Any traceback in the log fails a test."""

import asyncio
import json
import socket
import ssl

import pytest

from nexusnotify_transports import acceptor, connections
from nexusnotify_transports.gateway import site
from tests.support import until
from tests.web.calls import BODY_LIMIT, call, call_tls, exchange, port_of

POST = b"POST /probe/publish?event=a HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
REQUESTS = {
    "not HTTP": (b"\x00\x01\x02 hello\r\n\r\n", 400, "well-formed"),
    "a header with no colon": (POST + b"nonsense\r\n\r\n", 400, "well-formed"),
    "a negative length": (POST + b"Content-Length: -1\r\n\r\n", 400, "well-formed"),
    "a broken chunk": (CHUNKED + b"zz\r\n", 400, "well-formed"),
    "an open bracket": (b"GET http://[ HTTP/1.1\r\nHost: localhost\r\n\r\n", 400, "formed"),
    "a huge port": (b"GET http://a:99999/ HTTP/1.1\r\nHost: localhost\r\n\r\n", 400, "formed"),
    "markup for a host": (b'GET / HTTP/1.1\r\nHost: a"><b\r\n\r\n', 400, "Host header"),
    "a host that is not UTF-8": (b"GET / HTTP/1.1\r\nHost: \xff\r\n\r\n", 400, "Host header"),
    "a long header": (POST + b"A: " + b"a" * 66_000 + b"\r\n\r\n", 431, "64 KiB"),
    "a long body": (POST + b"Content-Length: 99999999999\r\n\r\n", 413, "1000 bytes"),
    "long chunks": (CHUNKED + (b"200\r\n" + b"a" * 512 + b"\r\n") * 2, 413, "1000 bytes"),
    "gzip": (POST + b"Content-Encoding: gzip\r\nContent-Length: 1\r\n\r\na", 415, "Encoding"),
    "an unknown wish": (POST + b"Expect: more\r\n\r\n", 417, "100-continue"),
    "a wish that is not UTF-8": (POST + b"Expect: \xff\r\n\r\n", 417, "100-continue"),
    "an unknown path": (b"GET /%ff%00 HTTP/1.1\r\nHost: localhost\r\n\r\n", 404, "no route"),
    "a wrong method": (b"PUT /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n", 405, "PUT"),
}


@pytest.fixture(autouse=True)
def _sweep_often(monkeypatch) -> None:
    monkeypatch.setattr(connections, "SWEEP_EVERY_S", 0.02)


def verdict(answer: bytes) -> tuple[int, str]:
    return int(answer.split()[1]), json.loads(answer.partition(b"\r\n\r\n")[2])["error"]["message"]


@pytest.mark.parametrize("name", REQUESTS)
async def test_a_bad_request_is_told_why(plain, name) -> None:
    request, expected, words = REQUESTS[name]
    status, message = verdict(await exchange(plain, request))
    assert status == expected and words in message
    assert (await call(plain, "/probe/publish?event=a", data=b"a" * BODY_LIMIT)).status == 200


@pytest.mark.parametrize(
    ("start", "words"),
    [(POST + b"A: ", "headers did not"), (POST + b"Content-Length: 999\r\n\r\n", "too slowly")],
)
async def test_a_drip_is_cut_off_though_it_never_falls_silent(plain, monkeypatch, start, words):
    if "headers" in words:
        monkeypatch.setattr(connections, "HEAD_WITHIN_S", 0.3)
    monkeypatch.setattr(site, "BODY_WITHIN_S", 0.1)
    loop = asyncio.get_running_loop()
    with socket.create_connection(("127.0.0.1", port_of(plain))) as caller:
        caller.setblocking(False)
        caller.send(start)
        answer = asyncio.ensure_future(loop.sock_recv(caller, 65536))
        while not (await asyncio.wait([answer], timeout=0.02))[0]:
            caller.send(b"a")
    status, message = verdict(answer.result())
    assert status == 408 and words in message


async def test_a_connection_that_says_nothing_is_closed(plain, monkeypatch) -> None:
    monkeypatch.setattr(acceptor, "OPEN_WITHIN_S", 0.05)
    assert await exchange(plain, b"") == b""


async def test_a_caller_that_leaves_part_of_the_way_publishes_nothing(cluster, plain) -> None:
    subscription = await cluster.receiver(plain).subscribe("a")
    with socket.create_connection(("127.0.0.1", port_of(plain))) as caller:
        caller.send(POST + b"Content-Length: 10\r\n\r\nhalf")
        await call(plain, "/healthz")
    await call(plain, "/probe/publish?event=a", data=b"whole")
    assert (await subscription.receive(20)).data == b"whole"


async def test_tls_at_a_port_with_no_certificate_fails_quietly(plain) -> None:
    with pytest.raises(ssl.SSLError):
        await call_tls(plain, "/", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "localhost")


async def test_a_broken_handshake_is_dropped(secured) -> None:
    assert b"HTTP" not in await exchange(secured, b"\x16\x03\x01\x00\x04junk")
    assert (await call(secured, "/healthz")).status == 200


async def test_a_caller_that_stops_reading_gives_up_its_place(plain, monkeypatch) -> None:
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 1)
    health = b"GET /healthz HTTP/1.0\r\n\r\n"

    async def answers(status: bytes) -> bool:
        try:
            return status in await exchange(plain, health)
        except ConnectionResetError:  # one that is turned away may not have been read
            return status == b" 503 "

    with socket.create_connection(("127.0.0.1", port_of(plain))) as stalled:
        stalled.send(b"GET /probe/stream?bytes=1000000 HTTP/1.0\r\n\r\n")
        await until(lambda: answers(b" 503 "))
        monkeypatch.setattr(connections, "UNREAD_S", 0.1)
        await until(lambda: answers(b" 200 "))


async def test_a_stalled_stream_does_not_keep_a_node_from_closing(plain) -> None:
    address = "127.0.0.1", port_of(plain)
    with socket.create_connection(address) as stalled, socket.create_connection(address):
        stalled.send(b"GET /probe/stream?bytes=20000000 HTTP/1.0\r\n\r\n")
        await call(plain, "/healthz")
        await plain.close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
