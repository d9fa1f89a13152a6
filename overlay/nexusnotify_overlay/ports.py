"""What the overlay needs from the node that hosts it."""

from typing import Annotated, Protocol

import msgspec

ID_BYTES = 20
MAX_URLS = 32
MAX_PAYLOAD_BYTES = 1024 * 1024

NodeId = Annotated[bytes, msgspec.Meta(min_length=ID_BYTES, max_length=ID_BYTES)]
Url = Annotated[str, msgspec.Meta(max_length=512)]


class Contact(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A node and where to dial it. A restarted node has a new id."""

    id: NodeId
    urls: Annotated[tuple[Url, ...], msgspec.Meta(max_length=MAX_URLS)]


class UnreachableError(Exception):
    """A node could not be dialled, is not the node expected, or did not answer."""


class MalformedError(Exception):
    """A peer sent a payload that is not an overlay message."""


class Network(Protocol):
    """Requests to other nodes. Both calls end in bounded time and may be cancelled."""

    async def request(self, peer: Contact, payload: bytes, *, passing: bool = False) -> bytes:
        """Return the peer's answer, dialling it if need be, or raise `UnreachableError`.

        A link that is opened for a `passing` request is not worth keeping.
        """

    async def greet(self, url: str) -> Contact:
        """Return whichever node listens at `url`, or raise `UnreachableError`."""
