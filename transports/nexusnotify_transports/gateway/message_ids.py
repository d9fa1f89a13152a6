"""What a token has published under each message id, so that a retry publishes nothing twice."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence

import msgspec

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import check_text, quoted
from nexusnotify_transports.gateway.rows import Outgoing

MAX_MESSAGE_ID_BYTES = 1024
_encode_sorted = msgspec.msgpack.Encoder(order="deterministic").encode


class MessageIdReused(InvalidArgument):
    """An Idempotency-Key or message id came again with other content. Nothing was published."""


class Message:
    """A call that may be repeated. Its items must have been checked."""

    def __init__(self, message_id: str, items: Sequence[Outgoing]) -> None:
        check_text("the message id", message_id, MAX_MESSAGE_ID_BYTES)
        self.id = message_id
        self.key = _digest(message_id.encode())
        # Sorted, since some languages write a map in another order each time.
        self.content = _digest(_encode_sorted(items))


# How many of a message's notifications are published, and the source's number for the last.
Progress = tuple[int, int]


class MessageIds:
    def __init__(self) -> None:
        self._seen: OrderedDict[bytes, tuple[bytes, Progress]] = OrderedDict()  # the oldest first

    def progress(self, message: Message) -> Progress:
        content, progress = self._seen.get(message.key, (message.content, (0, 0)))
        if content != message.content:
            raise MessageIdReused(
                f"the Idempotency-Key or message id {quoted(message.id)} has been used for other "
                "content, so nothing was published (give each message a new one, such as a UUID)"
            )
        return progress

    def note(self, message: Message, progress: Progress, *, keep: int) -> None:
        self._seen[message.key] = message.content, progress
        while len(self._seen) > keep:
            self._seen.popitem(last=False)


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()
