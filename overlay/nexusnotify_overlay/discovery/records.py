"""A node as DNS-SD records, and back. Importing this imports zeroconf, which is slow."""

import itertools
from collections.abc import Sequence

from zeroconf import DNSIncoming, DNSOutgoing, DNSQuestion, DNSText, ServiceInfo

from nexusnotify_overlay.discovery import datagram
from nexusnotify_overlay.discovery.datagram import NONCE_BYTES, Card, Kind
from nexusnotify_overlay.discovery.keys import Key
from nexusnotify_overlay.discovery.reach import address_in, port_in

SERVICE = "_nexusnotify._tcp.local."
TTL_S = 120

_PIECE_BYTES = 250  # a TXT string holds 255, with its name
_TXT_BYTES = 1100  # so that a response is one packet
_MAX_ADDRESSES = 4
_MAX_KEYS = 4
_TYPE_PTR, _CLASS_IN = 12, 1


def service(card: Card, keys: Sequence[Key], *, exposed: bool) -> ServiceInfo:
    """We read only the TXT record, which is signed. The rest is for other DNS-SD browsers."""
    text: dict[str, bytes] = {"txtvers": b"1"}
    for number, key in enumerate(keys):
        room = min(_TXT_BYTES // len(keys), datagram.QUESTION_BYTES)
        data = datagram.encode(Kind.RECORD, key, bytes(NONCE_BYTES), card, room)
        for piece, at in enumerate(range(0, len(data), _PIECE_BYTES)):
            text[f"{number}.{piece}"] = data[at : at + _PIECE_BYTES]
    urls = card.node.urls
    addresses = [one for one in map(address_in, urls) if one and one.is_loopback != exposed]
    label = f"nexusnotify-{card.node.id.hex()[:16]}"
    return ServiceInfo(
        SERVICE,
        f"{label}.{SERVICE}",
        port=next(filter(None, map(port_in, urls)), 0),
        properties=text,
        server=f"{label}.local.",
        addresses=[one.packed for one in dict.fromkeys(addresses)][:_MAX_ADDRESSES],
        host_ttl=TTL_S,
        other_ttl=TTL_S,
    )


def query(query_id: int) -> bytes:
    """Sent from a port of our own, it is answered at once and by unicast (RFC 6762, 6.7)."""
    message = DNSOutgoing(0, multicast=False, id_=query_id)
    message.add_question(DNSQuestion(SERVICE, _TYPE_PTR, _CLASS_IN))
    return message.packets()[0]


def is_response(packet: bytes) -> bool:
    return len(packet) > 2 and bool(packet[2] & 0x80)


def cards_in(packet: bytes, keys: Sequence[Key]) -> list[Card]:
    """The nodes of our cluster that an mDNS packet describes. A goodbye describes none."""
    if not is_response(packet) or not any(key.name in packet for key in keys):
        return []
    texts = [
        record.text
        for record in DNSIncoming(packet).answers()
        if isinstance(record, DNSText) and record.ttl and record.key.endswith(SERVICE)
    ]
    return [card for text in texts if (card := _card_in(text, keys))]


def _card_in(text: bytes, keys: Sequence[Key]) -> Card | None:
    pieces = ServiceInfo(SERVICE, f"node.{SERVICE}", properties=text).properties
    for number in range(_MAX_KEYS):
        values = (pieces.get(b"%d.%d" % (number, piece)) for piece in itertools.count())
        data = b"".join(filter(None, itertools.takewhile(bool, values)))
        record = datagram.decode(data, keys)
        if record and record.kind == Kind.RECORD:
            return record.card()
    return None
