"""The link's three operations, spoken by hand."""

import asyncio
import base64
from collections.abc import AsyncIterator

import aiohttp
import pytest
from aiohttp import web
from lxml import etree

from nexusnotify_transports.soap import link, link_pipe
from tests.support import until
from tests.transports.links import Bench

SOAP = "http://schemas.xmlsoap.org/soap/envelope/"
OURS = "urn:nexusnotify:link:1"


def wrapped(element: str) -> str:
    return f'<e:Envelope xmlns:e="{SOAP}" xmlns:n="{OURS}"><e:Body>{element}</e:Body></e:Envelope>'


class Caller:
    def __init__(self, bench: Bench, url: str, session: aiohttp.ClientSession) -> None:
        self.bench, self.url, self.session = bench, url, session
        self.headers = {"Content-Type": "text/xml"}

    async def post(self, body) -> tuple[int, etree._Element]:
        async with self.session.post(self.url, data=body, headers=self.headers) as response:
            (element,) = etree.fromstring(await response.read()).find(f"{{{SOAP}}}Body")
            return response.status, element

    async def call(self, name: str, link_id: str, offset: int = 0, text: str = ""):
        element = f'<n:{name} link="{link_id}" offset="{offset}">{text}</n:{name}>'
        return (await self.post(wrapped(element)))[1]

    async def open(self):
        _, answer = await self.post(wrapped("<n:open/>"))
        far = await self.bench.accepted.get()
        return answer.get("link"), far, self.bench.record(far)


@pytest.fixture
async def caller() -> AsyncIterator[Caller]:
    bench = Bench("http://127.0.0.1:0")
    listener = await bench.listen()
    async with aiohttp.ClientSession() as session:
        yield Caller(bench, f"{listener.urls[0]}/link", session)
    await bench.close()


def framed(frame: bytes) -> str:
    return base64.encodebytes(len(frame).to_bytes(4) + frame).decode()


async def test_frames_travel_in_envelopes_that_any_xml_library_reads_and_writes(caller) -> None:
    link_id, far, heard = await caller.open()
    answer = await caller.call("send", link_id, text=framed(bytes(range(256))))
    assert answer.tag == f"{{{OURS}}}sendResponse" and heard.frames == [bytes(range(256))]
    far.send(b"one")
    far.send(b"two")
    far.close()
    answer = await caller.call("poll", link_id)
    assert base64.b64decode(answer.text) == b"\0\0\0\3one\0\0\0\3two"
    assert answer.get("end") == "true"
    assert len(link_id) >= 32 and link_id != (await caller.open())[0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "malformed"),
        ("{}", "malformed"),
        (b"\xff\xfe<\0", "malformed"),
        ('<!DOCTYPE e [<!ENTITY a "b">]>' + wrapped("<n:open>&a;</n:open>"), "DOCTYPE"),
        ("<html/>", "not a SOAP 1.1 envelope"),
        (wrapped(""), "empty"),
        (wrapped("<open/>"), "not the one element"),
        (wrapped("<n:open/><n:open/>"), "not the one element"),
        (wrapped("<n:dance/>"), "'dance' is not open, send or poll"),
        (wrapped('<n:poll link="other" offset="0"/>'), "unknown"),
        (wrapped(f"<n:open>{'A' * 5000}</n:open>"), "limit of 4,096"),
        (wrapped(f"<n:open>{'<a/>' * 50}</n:open>"), "elements"),
    ],
    ids=lambda value: repr(value)[-24:],
)
async def test_a_bad_request_gets_a_fault_that_names_the_cause(caller, body, cause) -> None:
    status, answer = await caller.post(body)
    assert (status, answer.tag) == (500, f"{{{SOAP}}}Fault")
    assert cause in answer.findtext("faultstring")
    assert caller.bench.accepted.empty()


async def test_a_form_cannot_open_a_link(caller) -> None:
    caller.headers["Content-Type"] = "text/plain"
    assert (await caller.post(wrapped("<n:open/>")))[0] == 415


@pytest.mark.parametrize(
    ("offset", "text", "cause"),
    [(7, framed(b"x"), "offset"), (0, "é!", "base64"), (0, "A" * 600_000, "limit")],
    ids=["offset", "base64", "size"],
)
async def test_a_bad_send_ends_its_link(caller, offset, text, cause) -> None:
    link_id, _, heard = await caller.open()
    assert cause in (await caller.call("send", link_id, offset, text)).findtext("faultstring")
    assert cause in (await until(lambda: heard.reasons))[0] and not heard.frames


async def test_a_send_counts_as_it_drips_and_a_request_with_no_link_is_not_waited_for(
    caller, monkeypatch
) -> None:
    link_id, far, heard = await caller.open()
    body = wrapped(f'<n:send link="{link_id}" offset="0">{framed(bytes(3000))}</n:send>').encode()

    async def in_two_parts():
        yield body[:2000]
        await until(lambda: far.received_bytes)
        assert not heard.frames
        yield body[2000:]

    assert (await caller.post(in_two_parts()))[0] == 200 and heard.frames == [bytes(3000)]

    async def stalled():
        yield body[:20]
        await asyncio.Event().wait()

    monkeypatch.setattr(link, "_BEGIN_WITHIN_S", 0.05)
    assert (await caller.post(stalled()))[0] == 408


async def test_a_link_outlives_a_proxys_connections_but_not_its_callers(caller, monkeypatch):
    caller.headers |= {"Via": "1.1 proxy", "Connection": "close"}
    link_id, _, heard = await caller.open()
    await caller.call("send", link_id, 0, framed(b"a"))
    await caller.call("send", link_id, 5, framed(b"b"))
    assert heard.frames == [b"a", b"b"] and not heard.reasons

    monkeypatch.setattr(link, "_ABANDONED_AFTER_S", 0.05)
    _, _, forgotten = await caller.open()
    assert "no request came" in (await until(lambda: forgotten.reasons))[0]


async def test_a_caller_that_dies_between_requests_is_noticed(caller) -> None:
    _, _, heard = await caller.open()
    await caller.session.close()
    assert await until(lambda: heard.reasons) == ["closed by the other end"]


async def test_an_idle_link_outlasts_its_polls(caller, monkeypatch) -> None:
    monkeypatch.setattr(link_pipe, "POLL_S", 0.001)
    exchanges, exchange = [], link._exchange
    monkeypatch.setattr(link, "_exchange", lambda *a: exchanges.append(a[1].name) or exchange(*a))
    near, far = await caller.bench.pair()
    heard = caller.bench.record(near)
    await until(lambda: min(map(exchanges.count, ("send", "poll"))) > 3)
    assert near.received_bytes == far.received_bytes == 0
    far.send(b"still here")
    assert await until(lambda: heard.frames) == [b"still here"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"text": "hello", "status": 404}, "HTTP status 404"),
        ({"text": '{"error": {"message": "try this"}}', "status": 403}, "403: try this"),
        ({"status": 307, "headers": {"Location": "/elsewhere"}}, "HTTP status 307"),
        ({"text": "<!DOCTYPE e><e/>", "content_type": "text/xml"}, "DOCTYPE"),
        ({"text": wrapped("<n:openResponse/>"), "content_type": "text/xml"}, "no link id"),
    ],
)
async def test_dialling_another_kind_of_server_says_what_it_answered(answer, cause) -> None:
    async def handle(request: web.BaseRequest) -> web.Response:
        return web.Response(**answer)

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        with pytest.raises(ConnectionError, match=cause):
            await link.dial(f"http://127.0.0.1:{runner.addresses[0][1]}/soap", None)
    finally:
        await runner.cleanup()
