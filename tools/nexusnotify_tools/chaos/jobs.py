"""What each process of a workload is to do."""

import msgspec

from nexusnotify.limits import MIB
from nexusnotify.settings import DEFAULT_HOLD_S

NUMBER_BYTES = 8  # each notification's data begins with its number


class SourceJob(msgspec.Struct, frozen=True, tag=True):
    """A `rate` is in notifications a second, and None is flat out."""

    name: str
    node: str
    rate: float | None = 500
    size_bytes: int = 100
    buffer_bytes: int = 64 * MIB
    hold_s: float = DEFAULT_HOLD_S


class ReceiverJob(msgspec.Struct, frozen=True, tag=True):
    name: str
    node: str
    rate: float | None = None
    buffer_bytes: int = 16 * MIB


Job = SourceJob | ReceiverJob


class Assignment(msgspec.Struct, frozen=True):
    job: Job
    url: str
    patterns: tuple[str, ...]
    sizes_bytes: dict[str, int]  # by the name of the source
    folder: str


def event_of(source_name: str) -> str:
    return f"chaos/{source_name}"
