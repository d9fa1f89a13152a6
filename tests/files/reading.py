"""Runs the readers over a file that is given as text or bytes."""

import io
from dataclasses import dataclass
from typing import Any

from nexusnotify_tools.files import BadRow, ReadOptions, Row, RowReader


@dataclass
class Reading:
    rows: list[Row]
    bad: list[BadRow]
    notes: list[str]

    @property
    def data(self) -> list[Any]:
        return [row.data for row in self.rows]

    @property
    def bad_lines(self) -> list[int]:
        return [row.line for row in self.bad]


class Pipe(io.BytesIO):
    def seekable(self) -> bool:
        return False


def read(
    content: str | bytes, event: str = "e", name: str = "rows", piped: bool = False, **options: Any
) -> Reading:
    stream = (Pipe if piped else io.BytesIO)(
        content.encode() if isinstance(content, str) else content
    )
    notes: list[str] = []
    items = list(RowReader(stream, name, event, ReadOptions(**options), notes.append))
    return Reading(
        [item for item in items if isinstance(item, Row)],
        [item for item in items if isinstance(item, BadRow)],
        notes,
    )
