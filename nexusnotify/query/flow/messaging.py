"""Carries messages of any size between the parts of a deployment, as ordinary notifications."""

from collections.abc import Sequence
from typing import Any

from nexusnotify.client.source import NotificationSource
from nexusnotify.events import RESERVED
from nexusnotify.limits import KIB, MIB
from nexusnotify.model import Notification
from nexusnotify.query.codec import pack, unpack
from nexusnotify.selectors.patterns import normal_patterns
from nexusnotify.wire.messages import Selector

PREFIX = RESERVED + "flow/"

_PART_BYTES = 512 * KIB
_MAX_PARTS = 1024 * MIB // _PART_BYTES


async def send(source: NotificationSource, event: str, message: Any) -> None:
    packed = pack(message)
    starts = range(0, len(packed), _PART_BYTES)
    for number, start in enumerate(starts):
        await source.publish(event, [number, len(starts), packed[start : start + _PART_BYTES]])


class Assembler:
    def __init__(self) -> None:
        self._begun: dict[tuple[str, str], list[bytes]] = {}

    def take(self, one: Notification) -> Any:
        """The message that this completes, or None. One that lacks a part is left out."""
        parts = self._begun.pop((one.source, one.event), [])
        match one.data:
            case [int(number), int(count), bytes(part)] if number < count <= _MAX_PARTS:
                parts = [*parts, part] if number else [part]
                if len(parts) == number + 1 == count:
                    return unpack(b"".join(parts))
                if len(parts) == number + 1:
                    self._begun[one.source, one.event] = parts
        return None


def selector_of(streams: Sequence[str]) -> Selector:
    return Selector(normal_patterns([PREFIX + stream for stream in streams]))
