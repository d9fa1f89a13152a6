"""SOAP by hand, so that tests say exactly what is on the wire and share no code with the node."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

import aiohttp

from nexusnotify import NotificationNode
from tests.support import PATIENCE_S, TCP

LISTEN = [TCP, "http://127.0.0.1:0"]
NAMESPACE = "urn:nexusnotify:soap:1"
ENVELOPES = {
    "1.1": "http://schemas.xmlsoap.org/soap/envelope/",
    "1.2": "http://www.w3.org/2003/05/soap-envelope",
}
CONTENT_TYPES = {"1.1": "text/xml", "1.2": "application/soap+xml"}


class Faulted(Exception):
    def __init__(self, status: int, code: str, text: str) -> None:
        super().__init__(f"{code}: {text}")
        self.status, self.code = status, code


def soap_url(node: NotificationNode) -> str:
    return next(url for url in node.urls if url.startswith("http"))


def xml(**fields: Any) -> str:
    """A list repeats its element, and a dict nests."""
    return "".join(
        f"<{name}>{xml(**one) if isinstance(one, dict) else escape(str(one))}</{name}>"
        for name, value in fields.items()
        for one in (value if isinstance(value, list) else [value])
    )


def envelope(operation: str, content: str, version: str = "1.1", header: str = "") -> str:
    return (
        f'<s:Envelope xmlns:s="{ENVELOPES[version]}">{header}<s:Body>'
        f'<{operation} xmlns="{NAMESPACE}">{content}</{operation}></s:Body></s:Envelope>'
    )


def fields_of(element: Element) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for child in element:
        name = child.tag.removeprefix(f"{{{NAMESPACE}}}")
        value = fields_of(child) if len(child) else child.text or ""
        if name in ("notification", "gap", "header"):
            fields.setdefault(name, []).append(value)
        else:
            fields[name] = value
    return fields


def texts(page: dict[str, Any]) -> list[str]:
    return [one["text"] for one in page.get("notification", [])]


class Caller:
    def __init__(self, session: aiohttp.ClientSession, url: str, version: str) -> None:
        self.session, self.url, self.version = session, url, version

    async def __call__(self, operation: str, **fields: Any) -> dict[str, Any]:
        return await self.send(envelope(operation, xml(**fields), self.version).encode())

    async def send(self, body: Any, content_type: str | None = None) -> dict[str, Any]:
        headers = {"Content-Type": content_type or CONTENT_TYPES[self.version]}
        async with self.session.post(self.url, data=body, headers=headers) as response:
            assert response.content_type == CONTENT_TYPES[self.version]
            root = ElementTree.fromstring(await response.read())
        soap = f"{{{ENVELOPES[self.version]}}}"
        (answer,) = root.find(f"{soap}Body")
        if answer.tag != f"{soap}Fault":
            assert response.status == 200
            return fields_of(answer)
        if self.version == "1.1":
            code, text = answer.findtext("faultcode"), answer.findtext("faultstring")
        else:
            code = answer.findtext(f"{soap}Code/{soap}Subcode/{soap}Value")
            text = answer.findtext(f"{soap}Reason/{soap}Text")
        raise Faulted(response.status, code.split(":")[1].split(".")[-1], text)

    async def poll(self, subscribed: dict, cursor: str | None = None, **more: Any) -> dict:
        return await self(
            "getNotifications",
            subscriptionId=subscribed["subscriptionId"],
            cursor=cursor or subscribed["cursor"],
            **more or {"timeout": PATIENCE_S},
        )


@contextlib.asynccontextmanager
async def caller(
    node: NotificationNode, version: str = "1.1", token: str | None = None
) -> AsyncIterator[Caller]:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with aiohttp.ClientSession(headers=headers) as session:
        yield Caller(session, soap_url(node), version)
