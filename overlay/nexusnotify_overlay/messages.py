"""The overlay's requests and answers, as msgpack arrays that start with a tag."""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from nexusnotify_overlay.ids import NEIGHBOURS
from nexusnotify_overlay.limits import BATCH_ITEMS, MAX_LEASE_S, MAX_NAME_CHARS, MAX_VALUE_BYTES
from nexusnotify_overlay.ports import MAX_PAYLOAD_BYTES, Contact, MalformedError, NodeId

T = TypeVar("T")

Name = Annotated[str, Meta(max_length=MAX_NAME_CHARS)]
Names = Annotated[list[Name], Meta(max_length=BATCH_ITEMS)]
Value = Annotated[bytes, Meta(max_length=MAX_VALUE_BYTES)]
Count = Annotated[int, Meta(ge=0)]
Contacts = Annotated[list[Contact], Meta(max_length=NEIGHBOURS)]
Entries = Annotated[list[tuple[Name, Value, Count]], Meta(max_length=BATCH_ITEMS)]


class Record(Struct, frozen=True, array_like=True, gc=False):
    """What one node says under a name. Where replicas disagree, the higher version is newer."""

    owner: Contact
    value: Value
    version: Count = 0


class Find(Struct, array_like=True, tag=1):
    """Which nodes are nearest to `target`? Answered by `Found`."""

    target: NodeId
    introductions: Contacts = []


class Found(Struct, array_like=True, tag=2):
    contacts: Contacts


class Sync(Struct, array_like=True, tag=3):
    """Change and renew the sender's lease, and collect its news. Answered by `Synced`.

    Withdrawals apply before `records` and `watches`. The digests describe the result.
    """

    session: Count
    sequence: Count
    lease_s: Annotated[float, Meta(gt=0, le=MAX_LEASE_S)]
    removed: Names = []
    moved: Names = []
    unwatched: Names = []
    records: Entries = []
    watches: Names = []
    records_digest: Count = 0
    watches_digest: Count = 0
    # Everything has been sent, so what is left of earlier sessions can go.
    complete: bool = False
    neighbours_version: Count = 0


class News(Struct, array_like=True):
    """What a replica has to tell about one node. The lists apply in this order."""

    node: Contact
    records: Entries = []
    moved: Names = []
    removed: Names = []
    # Those of the names just put that `node` watches.
    watches: Names = []


class Synced(Struct, array_like=True, tag=4):
    # False: the replica does not hold what the sender thinks, who must start a new session.
    in_step: bool
    news: list[News] = []
    more: bool = False
    has_leftovers: bool = False
    neighbours_version: Count = 0
    # Given only when the version differs from the one in the request.
    neighbours: Contacts | None = None


class Nudge(Struct, array_like=True, tag=5):
    """A replica has news: send it a `Sync`. Answered by `Done`."""


class Read(Struct, array_like=True, tag=6):
    """The records of a name whose owners' ids follow `after`. Answered by `Page`."""

    name: Name
    after: bytes = b""


class Page(Struct, array_like=True, tag=7):
    records: list[Record]
    more: bool


class Leave(Struct, array_like=True, tag=8):
    """Drop the sender's claims, and place yours elsewhere. Answered by `Done`."""


class Done(Struct, array_like=True, tag=9):
    pass


class Gone(Struct, array_like=True, tag=10):
    """The answer to everything, from a node that is closing."""


Request = Find | Sync | Nudge | Read | Leave
Answer = Found | Synced | Page | Done | Gone

encode = msgspec.msgpack.Encoder().encode
_requests: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
_answers: msgspec.msgpack.Decoder[Answer] = msgspec.msgpack.Decoder(Answer)


def decode_request(payload: bytes) -> Request:
    return _decode(_requests, payload)


def decode_answer(payload: bytes) -> Answer:
    return _decode(_answers, payload)


def _decode(decoder: msgspec.msgpack.Decoder[T], payload: bytes) -> T:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise MalformedError(f"payload is {len(payload)} bytes; the limit is {MAX_PAYLOAD_BYTES}")
    try:
        return decoder.decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MalformedError(f"not an overlay message: {error}") from error
