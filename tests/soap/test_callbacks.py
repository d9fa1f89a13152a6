"""Push. Every callback is a server of the test's own on loopback, and names resolve by a table."""

import asyncio
import contextlib
import ipaddress
import socket
import ssl
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from lxml import etree

from nexusnotify_transports.soap import callbacks
from nexusnotify_transports.soap.callbacks import Callback
from nexusnotify_transports.soap.faults import Fault
from tests.soap.calls import CONTENT_TYPES, ENVELOPES, LISTEN, Faulted, caller, fields_of, texts
from tests.support import until


class Hook:
    """Records each call. It answers with the statuses in `script`, and then with `status`."""

    def __init__(self) -> None:
        self.requests, self.bodies, self.script = [], [], []
        self.status, self.port = 200, 0
        self.answering = asyncio.Event()
        self.answering.set()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/hook"

    @property
    def calls(self) -> list[dict]:
        return [fields_of(ElementTree.fromstring(body)[0][0]) for body in self.bodies]

    async def handle(self, request: web.Request) -> web.Response:
        self.bodies.append(await request.read())
        self.requests.append(request)
        await self.answering.wait()
        status = self.script.pop(0) if self.script else self.status
        return web.Response(status=status, headers={"Location": "/elsewhere"})


@contextlib.asynccontextmanager
async def serving(context: ssl.SSLContext | None = None):
    made, app = Hook(), web.Application(client_max_size=2**24)
    app.router.add_route("*", "/{path:.*}", made.handle)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    made.port = runner.addresses[0][1]
    try:
        yield made
    finally:
        made.answering.set()
        await runner.cleanup()


@pytest.fixture
async def hook():
    async with serving() as made:
        yield made


@pytest.fixture
def names(monkeypatch):
    table, real = {}, socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if host == "127.0.0.1":
            return real(host, *arguments, **options)
        if host not in table:
            raise socket.gaierror(socket.EAI_NONAME, "not in the table")
        return [(0, socket.SOCK_STREAM, 0, "", (address, 0)) for address in table[host]]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return table


async def callback_error(call, subscribed) -> str | None:
    return (await call("renew", subscriptionId=subscribed["subscriptionId"])).get("callbackError")


@pytest.mark.parametrize("version", ["1.1", "1.2"])
async def test_calls_come_in_order_and_follow_the_wsdl(cluster, node, hook, version) -> None:
    source, sent = cluster.source(node), [str(n) for n in range(250)]
    async with caller(node, version) as call:
        subscribed = await call("subscribe", pattern="a", callbackUrl=hook.url)
        for one in sent:
            await source.publish("a", one)
        await until(lambda: [text for one in hook.calls for text in texts(one)] == sent)
        with pytest.raises(Faulted, match="has a callback"):
            await call.poll(subscribed)
        async with call.session.get(f"{call.url}?wsdl=receiver") as response:
            schema = etree.fromstring(await response.read()).find("{*}types/{*}schema")
    assert [int(one["batch"]) for one in hook.calls] == list(range(1, len(hook.calls) + 1))
    assert {one["subscriptionId"] for one in hook.calls} == {subscribed["subscriptionId"]}
    assert hook.requests[0].content_type == CONTENT_TYPES[version]
    message = etree.fromstring(hook.bodies[0]).find(f"{{{ENVELOPES[version]}}}Body")[0]
    etree.XMLSchema(etree.fromstring(etree.tostring(schema))).assertValid(message)


async def test_a_failed_call_is_repeated_and_no_redirect_is_followed(cluster, node, call, hook):
    source, hook.script, hook.status = cluster.source(node), [500, 302], 307
    subscribed = await call("subscribe", pattern="a", callbackUrl=hook.url)
    await source.publish("a", "1")
    await until(lambda: len(hook.calls) >= 4)
    assert await callback_error(call, subscribed) == "it answered with HTTP 307"
    await source.publish("a", "2")
    hook.status = 202
    await until(lambda: texts(hook.calls[-1]) == ["2"])
    assert len(set(hook.bodies[:-1])) == 1
    assert {request.path for request in hook.requests} == {"/hook"}
    assert await callback_error(call, subscribed) is None


async def test_a_stalled_callback_holds_nobody_and_is_told_of_its_gap(cluster, hook) -> None:
    node = await cluster.node(listen=LISTEN, callback_hosts=["127.0.0.0/8"], memory_bytes=2**22)
    source = cluster.source(node, buffer_bytes=2**20, hold=0.2)
    hook.answering.clear()
    async with caller(node) as call:
        await call("subscribe", pattern="a", callbackUrl=hook.url)
    for _ in range(120):
        await source.publish("a", "x" * 100_000)
    assert (await source.flush()).overrun == 1
    hook.answering.set()
    await until(lambda: hook.bodies and b"seq>120<" in hook.bodies[-1])
    accounted = []
    for one in {one["batch"]: one for one in hook.calls}.values():
        for gap in one.get("gap", []):
            accounted += range(int(gap["first"]), int(gap["last"]) + 1)
        accounted += [int(each["seq"]) for each in one.get("notification", [])]
    assert accounted == list(range(1, 121))
    assert any("gap" in one for one in hook.calls)


async def test_a_dead_or_silent_callback_is_reported(hook, dead_url, monkeypatch) -> None:
    dead = Callback(dead_url.replace("tcp", "http"), ["127.0.0.1"])
    assert await dead.post(b"", {}) == "it accepts no connection"
    monkeypatch.setattr(callbacks, "ATTEMPT_S", 0.05)
    hook.answering.clear()
    silent = Callback(hook.url, ["127.0.0.1"])
    assert await silent.post(b"", {}) == "it did not answer within 0.05 s"
    await asyncio.gather(dead.close(), silent.close())


async def test_a_name_is_checked_again_before_each_call(cluster, node, call, hook, names) -> None:
    source, names["hook.test"] = cluster.source(node), ["127.0.0.2", "127.0.0.1"]
    url = f"http://me:word@hook.test:{hook.port}/hook"
    subscribed = await call("subscribe", pattern="a", callbackUrl=url)
    await source.publish("a", "1")
    await until(lambda: hook.calls)
    assert hook.requests[0].host == f"hook.test:{hook.port}"
    assert hook.requests[0].headers["Authorization"] == "Basic bWU6d29yZA=="
    names["hook.test"] = ["127.0.0.2"]
    await source.publish("a", "2")
    assert "callback_hosts" in await until(lambda: callback_error(call, subscribed))
    assert len(hook.calls) == 1


async def test_the_address_that_was_checked_is_the_one_dialled(hook, names, monkeypatch) -> None:
    async def checked(host):
        return [ipaddress.ip_address("127.0.0.1")]

    monkeypatch.setattr(callbacks, "_resolve", checked)
    names["hook.test"] = ["127.0.0.2"]  # what any second look-up would get
    callback = Callback(f"http://hook.test:{hook.port}/", ["127.0.0.1"])
    assert await callback.post(b"", {}) is None
    await callback.close()


async def test_tls_is_verified_against_the_name(names, tmp_path, monkeypatch) -> None:
    key, today = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject, day = x509.Name.from_rfc4514_string("CN=hook.test"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, today - day, today + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("hook.test")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "hook.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(path)
    trusting = ssl.create_default_context(cafile=path)
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trusting)
    names["hook.test"] = names["other.test"] = ["127.0.0.1"]
    async with serving(context) as hook:
        right, wrong = (Callback(f"https://{name}:{hook.port}/", ["127.0.0.1"]) for name in names)
        assert await right.post(b"", {}) is None
        assert "certificate" in await wrong.post(b"", {})
        await asyncio.gather(right.close(), wrong.close())
    assert len(hook.requests) == 1


async def test_unsubscribing_stops_the_retries(cluster, node, call, hook) -> None:
    hook.answering.clear()
    subscribed = await call("subscribe", pattern="a", callbackUrl=hook.url)
    await cluster.source(node).publish("a", "1")
    (request,) = await until(lambda: hook.requests)
    before = asyncio.all_tasks()
    await call("unsubscribe", subscriptionId=subscribed["subscriptionId"])
    pushes = [task for task in before if task.get_coro().__qualname__ == "Push.run"]
    assert [task.done() for task in pushes] == [True]
    await until(lambda: request.transport is None)


@pytest.mark.parametrize(
    ("entry", "host", "address", "is_allowed"),
    [
        ("192.0.2.0/24", "hook.test", "192.0.2.7", True),
        ("192.0.2.0/24", "hook.test", "198.51.100.7", False),
        ("Hook.Test", "hook.test", "192.0.2.7", True),
        ("hook.test", "other.hook.test", "192.0.2.7", False),
        ("hook.test", "hook.test", "127.0.0.1", False),
        ("hook.test", "hook.test", "::ffff:127.0.0.1", False),
        ("hook.test", "hook.test", "fe80::7", False),
        ("hook.test", "hook.test", "0.0.0.0", False),
        ("localhost", "localhost", "127.0.0.1", True),
    ],
)
async def test_which_addresses_are_allowed(names, entry, host, address, is_allowed) -> None:
    names[host] = [address]
    checking = Callback(f"http://{host}/", [entry]).addresses()  # this dials nothing
    if is_allowed:
        assert await checking == [ipaddress.ip_address(address)]
    else:
        with pytest.raises(Fault, match="no address that this node may call"):
            await checking


async def test_subscribe_refuses_what_it_may_not_call(cluster, call, hook, names) -> None:
    for url, code in [
        (f"http://127.0.0.2:{hook.port}/", "CallbackForbidden"),
        (f"http://127.0.0.1@127.0.0.2:{hook.port}/", "CallbackForbidden"),
        ("http://unknown.test/", "CallbackForbidden"),
        (f"ftp://127.0.0.1:{hook.port}/", "InvalidURL"),
        ("http://127.0.0.1:99999/", "InvalidURL"),
        ("http://[", "InvalidURL"),
        ("", "InvalidURL"),
    ]:
        with pytest.raises(Faulted, match=code):
            await call("subscribe", pattern="a", callbackUrl=url)
    async with caller(await cluster.node(listen=LISTEN)) as default:
        with pytest.raises(Faulted, match="CallbackForbidden: this node makes no callbacks"):
            await default("subscribe", pattern="a", callbackUrl=hook.url)


async def test_a_password_may_have_any_characters(cluster, node, call, hook) -> None:
    await call("subscribe", pattern="a", callbackUrl=hook.url.replace("//", "//me:€%40@"))
    await cluster.source(node).publish("a", "x")
    await until(lambda: hook.requests)
    assert hook.requests[0].headers["Authorization"] == "Basic bWU64oKsQA=="
