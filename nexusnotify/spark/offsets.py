"""Spark's offsets, and what lies between two of them.

A batch is given by its sources' own numbers, which outlast any node, so any process can read it
again. Spark does not keep the first offset of a query, but asks for it anew after a restart. So
that one is always the same, and the end of a batch says all that the batch holds.
"""

from typing import Annotated, Any, NamedTuple

import msgspec

from nexusnotify.errors import InvalidCursor, NexusNotifyError
from nexusnotify.limits import quoted
from nexusnotify.log.cursor import Cursor, from_text
from nexusnotify.model import Gap

_VERSION = 2
_Source = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")]


class Span(NamedTuple):
    """Of one source, the numbers above `after`, up to and including `until`."""

    after: int
    until: int


class Offset(msgspec.Struct, frozen=True):
    """All but the cursor is of the batch that ends here. The gaps are those that have no end."""

    version: int = _VERSION
    cursor: str | None = None
    spans: dict[_Source, Span] = {}
    gaps: list[Gap] = []
    begins: dict[_Source, int] = {}  # version 1 has these instead of spans

    @staticmethod
    def parse(stored: dict[str, Any]) -> "Offset":
        version = stored.get("version")
        if isinstance(version, int) and version > _VERSION:
            raise InvalidCursor(
                f"Spark's checkpoint has offsets of format {version}, and this release reads up "
                f"to {_VERSION} (upgrade)"
            )
        try:
            if version in (1, _VERSION):
                return msgspec.convert(stored, Offset)
        except msgspec.ValidationError:
            pass
        raise InvalidCursor(
            f"{quoted(stored)} is not an offset of NexusNotify; "
            "give the query a checkpointLocation of its own"
        )

    def stored(self) -> dict[str, Any]:
        """Spark compares offsets as text, so one that it gave comes back with the same keys."""
        stored: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        unused = "spans" if self.version == 1 else "begins"
        keys = "version", "cursor", "spans", "begins", "gaps"
        return {key: stored[key] for key in keys if key != unused}

    def decoded(self) -> Cursor:
        return Cursor() if self.cursor is None else from_text(self.cursor, 0)


def spans_between(start: Offset, end: Offset) -> dict[bytes, Span]:
    """Of the sources that have something in this batch."""
    if start == end:
        return {}
    if end.version > 1:
        return {bytes.fromhex(source): span for source, span in end.spans.items()}
    before, spans = start.decoded().places, {}
    for source, place in end.decoded().places.items():
        after = before[source].seq if source in before else end.begins.get(source.hex(), 0)
        if after < place.seq:
            spans[source] = Span(after, place.seq)
    return spans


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
