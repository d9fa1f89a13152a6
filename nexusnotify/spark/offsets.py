"""Spark's offsets, and what lies between two of them.

Two offsets say all that a batch holds, so any process can read it again. Spark does not keep the
first offset of a query, but asks for it anew after a restart. So that one is always the same, and
the end of a batch says where the sources begin that its start does not list.
"""

from typing import Any, NamedTuple

import msgspec

from nexusnotify.errors import InvalidCursor, NexusNotifyError
from nexusnotify.limits import quoted
from nexusnotify.log.cursor import Cursor, from_text
from nexusnotify.model import Gap

_VERSION = 1


class Offset(msgspec.Struct, frozen=True):
    """`begins` and `gaps` are of the batch that ends here. The gaps are those that have no end."""

    version: int = _VERSION
    cursor: str | None = None
    begins: dict[str, int] = {}
    gaps: list[Gap] = []

    @staticmethod
    def parse(stored: dict[str, Any]) -> "Offset":
        version = stored.get("version")
        if isinstance(version, int) and version > _VERSION:
            raise InvalidCursor(
                f"Spark's checkpoint has offsets of format {version}, and this release reads up "
                f"to {_VERSION} (upgrade)"
            )
        try:
            if version == _VERSION:
                return msgspec.convert(stored, Offset)
        except msgspec.ValidationError:
            pass
        raise InvalidCursor(
            f"{quoted(stored)} is not an offset of NexusNotify; "
            "give the query a checkpointLocation of its own"
        )

    def stored(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def places(self, loop_time: float = 0) -> tuple[Cursor, float]:
        """The cursor, and the cluster's time at which it was current."""
        return ({}, 0) if self.cursor is None else from_text(self.cursor, loop_time)


class Span(NamedTuple):
    """Of one source, the numbers above `after`, up to and including `until`."""

    after: int
    until: int


def spans_between(start: Offset, end: Offset) -> dict[bytes, Span]:
    """Every source of `end` is listed, those with nothing new too."""
    before, _ = start.places()
    return {
        source: Span(
            before[source].position if source in before else end.begins.get(source.hex(), 0),
            place.position,
        )
        for source, place in end.places()[0].items()
    }


def gap_error(gap: Gap) -> NexusNotifyError:
    what = "notifications"
    if gap.source:
        last = "onwards" if gap.last is None else f"to {gap.last:,}"
        name = f"{quoted(gap.source_name)} " if gap.source_name else ""
        what = f"numbers {gap.first:,} {last} of source {name}{gap.source}"
    return NexusNotifyError(
        f"the stream has a gap: {what} may be missing ({gap.reason}). To go on, restart the "
        'query with .option("allow_gaps", True), which gives each gap as a row'
    )
