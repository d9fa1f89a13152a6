"""The discovery datagram. docs/discovery.md gives the layout."""

import hashlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated

import msgspec

from nexusnotify_overlay.discovery.keys import MAX_SIGNATURE_BYTES, NAME_BYTES, Key
from nexusnotify_overlay.ports import MAX_URLS, Contact

MAGIC = b"NXND"
VERSION = 1
NONCE_BYTES = 16
# Questions are padded to this, and an answer must fit in its question, so that a forged source
# address amplifies nothing. It crosses any IPv6 link in one piece.
QUESTION_BYTES = 1024

_HEADER = struct.Struct(f">4sBB{NAME_BYTES}s{NONCE_BYTES}sH")


class Kind(IntEnum):
    QUESTION = 1  # from a client
    PROBE = 2  # from a node: a question that is also an announcement
    ANSWER = 3
    ENOUGH = 4  # the asker needs no more answers
    RECORD = 5  # inside an mDNS TXT record


class Card(msgspec.Struct, frozen=True, array_like=True):
    """What a node says about itself."""

    node: Contact
    load: Annotated[int, msgspec.Meta(ge=0)]


@dataclass(frozen=True)
class Datagram:
    kind: Kind
    key: Key
    nonce: bytes
    signed: bytes
    signature: bytes
    size: int

    def card(self) -> Card | None:
        """The sender's card, if it is well formed and signed. This is the costly step."""
        if not self.key.verify(self.signed, self.signature):
            return None
        try:
            return msgspec.msgpack.decode(self.signed[_HEADER.size :], type=Card)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            return None


def nonce_of(token: bytes) -> bytes:
    """A question shows the hash and `ENOUGH` the token, so only the asker can call answers off."""
    return hashlib.sha256(token).digest()[:NONCE_BYTES]


def encode(
    kind: Kind, key: Key, nonce: bytes, card: Card | None = None, room: int = QUESTION_BYTES
) -> bytes:
    """URLs are dropped from the end of the card to fit in `room`. Empty if nothing would fit."""
    body = _fitted(card, room - _HEADER.size - 1 - MAX_SIGNATURE_BYTES) if card else b""
    if body is None:
        return b""
    signed = _HEADER.pack(MAGIC, VERSION, kind, key.name, nonce, len(body)) + body
    signature = key.sign(signed) if card else b""
    data = signed + bytes([len(signature)]) + signature
    return data.ljust(room, b"\0") if kind in (Kind.QUESTION, Kind.PROBE) else data


def decode(data: bytes, keys: Sequence[Key]) -> Datagram | None:
    """None for garbage, another version, or another cluster."""
    if len(data) <= _HEADER.size:
        return None
    magic, version, kind, name, nonce, body_bytes = _HEADER.unpack_from(data)
    key = next((key for key in keys if key.name == name), None)
    end = _HEADER.size + body_bytes
    if (magic, version) != (MAGIC, VERSION) or kind not in list(Kind) or key is None:
        return None
    if end >= len(data) or data[end] > min(MAX_SIGNATURE_BYTES, len(data) - end - 1):
        return None
    signature = data[end + 1 : end + 1 + data[end]]
    return Datagram(Kind(kind), key, nonce, data[:end], signature, len(data))


def _fitted(card: Card, room: int) -> bytes | None:
    for count in range(min(len(card.node.urls), MAX_URLS), 0, -1):
        node = Contact(card.node.id, card.node.urls[:count])
        body = msgspec.msgpack.encode(Card(node, card.load))
        if len(body) <= room:
            return body
    return None
