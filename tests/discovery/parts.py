"""Beacons with no node behind them, and keys with no certificate authority."""

import hashlib
import hmac
import random
from dataclasses import dataclass

from zeroconf import DNSOutgoing

from nexusnotify_overlay.discovery import records, reports
from nexusnotify_overlay.discovery.beacon import Beacon
from nexusnotify_overlay.discovery.datagram import Card
from nexusnotify_overlay.discovery.seek import seek
from nexusnotify_overlay.ports import Contact
from tests.discovery.lab import Host, cleanup

WAYS = {"ring": {"mdns": False}, "mdns": {"multicast": False}}


@dataclass(frozen=True)
class HmacKey:
    name: bytes
    secret: bytes = b"secret"

    def sign(self, data: bytes) -> bytes:
        return hmac.digest(self.secret, data, hashlib.sha512)

    def verify(self, data: bytes, signature: bytes) -> bool:
        return signature == self.sign(data)


KEY, OTHER_KEY = HmacKey(b"ours".ljust(16)), HmacKey(b"theirs".ljust(16), b"another")
FORGED_KEY = HmacKey(KEY.name, b"a guess")


CARD = Card(Contact(b"n" * 20, ("tcp://10.0.0.1:8100", "tcp://[::1]:8100")), 3)
CROWDED = Card(
    Contact(b"n" * 20, tuple(f"tcp://[fd00:1:2:3:4:5:6:{n}]:8100" for n in range(32))), 0
)


def response(card=CARD, keys=(KEY,), ttl=None):
    service = records.service(card, keys, exposed=True)
    message = DNSOutgoing(0x8400)
    for record in (service.dns_pointer(), service.dns_service(), service.dns_text(ttl)):
        message.add_answer_at_time(record, 0)
    (packet,) = message.packets()
    return packet


def damaged(rng, data):
    copy = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(min(len(copy), 400) + 1)
        copy[at : at + rng.choice([0, 1, 1, 1, 9, 2000])] = rng.randbytes(rng.choice([0, 1, 1, 5]))
    return bytes(copy)


class Station:
    """A beacon, and the latest URLs of each node that it has found."""

    def __init__(self, urls, keys=(KEY,), load=0, **options) -> None:
        self.id = hashlib.sha1(repr(urls).encode()).digest()
        self.urls = urls
        self.found: dict[bytes, tuple[str, ...]] = {}
        self.beacon = Beacon(
            keys,
            lambda: Contact(self.id, self.urls),
            lambda: load,
            lambda node: self.found.update({node.id: node.urls}),
            rng=random.Random(self.id),
            **{"multicast": True, "mdns": True, "max_ttl": 8, "exposed": True} | options,
        )


async def station(host: Host, *urls: str, **options) -> Station:
    reports.HEAD_START_S = 0.05
    made = Station(urls, **options)
    cleanup.push_async_callback(lambda: host.call(made.beacon.close()))
    await host.call(made.beacon.start())
    return made


_rng = random.Random(1)


async def sought(host: Host, keys=(KEY,), **options) -> list[str]:
    return await host.call(seek(keys, _rng, **options))
