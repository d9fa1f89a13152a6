"""MQTT at QoS 1, through Mosquitto and paho, which is optional and so is imported late."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib import metadata
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from nexusnotify import NexusNotifyError
from nexusnotify_tools.bench.systems import programs
from nexusnotify_tools.bench.systems.base import Servers, System
from nexusnotify_tools.bench.tally import Inbox
from nexusnotify_tools.bench.workload import Supply

if TYPE_CHECKING:
    from paho.mqtt.client import Client

_QOS = 1
_IN_FLIGHT = 100
# By default the server drops what is queued past 1,000 messages, and leaves Nagle's delay on.
_CONFIG = f"""\
allow_anonymous true
max_inflight_messages {_IN_FLIGHT}
max_queued_messages 0
set_tcp_nodelay true
"""


class Mosquitto(System):
    name = "Mosquitto QoS 1"
    family = "mosquitto"

    def missing(self) -> list[str]:
        return programs.missing_program("mosquitto") + programs.missing_library("paho", "paho-mqtt")

    async def version(self) -> str:
        server = await programs.program_version("mosquitto", "-h")
        return f"{server}, paho-mqtt {metadata.version('paho-mqtt')}"

    @asynccontextmanager
    async def servers(self, count: int) -> AsyncIterator[Servers]:
        assert count == 1, "Mosquitto forms no cluster"
        port = programs.free_port()
        config = f"listener {port} 127.0.0.1\n{_CONFIG}"
        async with programs.server("mosquitto", port, lambda _: config) as pid:
            yield Servers([f"mqtt://127.0.0.1:{port}"], [pid])

    async def send(self, url: str, supply: Supply) -> None:
        client, event = _connected(url), supply.workload.prefix
        # With no network thread, paho writes at once and does not compete with us for the GIL.
        for number, payload in enumerate(supply.payloads(), 1):
            sending = client.publish(event, payload, _QOS)
            if supply.paced or number % _IN_FLIGHT == 0:
                _serve_until(client, sending.is_published)
            if supply.paced:
                await supply.pause()
        _serve_until(client, sending.is_published)

    async def receive(self, url: str, inbox: Inbox) -> None:
        client, ((event, add),) = _connected(url), inbox.subscriptions()
        client.on_message = lambda _, __, message: add(message.payload)
        client.on_subscribe = lambda *_: inbox.ready()
        client.subscribe(event, _QOS)
        await asyncio.to_thread(client.loop_forever)


def _connected(url: str) -> "Client":
    from paho.mqtt.client import Client
    from paho.mqtt.enums import CallbackAPIVersion

    client = Client(CallbackAPIVersion.VERSION2)
    client.max_inflight_messages_set(0)  # no limit, since `send` keeps one
    client.connect("127.0.0.1", urlsplit(url).port or 0)
    link = client.socket()
    assert isinstance(link, socket.socket)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _serve_until(client, client.is_connected)
    return client


def _serve_until(client: "Client", done: Callable[[], bool]) -> None:
    while not done():
        if error := client.loop():
            raise NexusNotifyError(f"paho failed with {error!r}")
