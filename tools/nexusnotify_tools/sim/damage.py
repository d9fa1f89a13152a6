"""Flips a bit on a drive, and works out which notifications that has destroyed."""

import contextlib
import json

from nexusnotify.log.disk.entries import decoded
from nexusnotify.log.disk.label import LABEL
from nexusnotify.log.disk.records import HEADER_BYTES, scan
from nexusnotify.log.disk.segments import is_segment
from nexusnotify_tools.checker.history import Rows
from nexusnotify_tools.sim.drive import Drive, File


def flip_a_bit(drive: Drive) -> tuple[str, list[Rows]] | None:
    """The file's path, and what is lost there. A label is spared: no node starts without it."""
    rng = drive.rng
    files = [one for one in drive.root.files() if one[1].cached and LABEL not in one[0]]
    files += 2 * [one for one in files if _is_segment(one[0])]
    if not files:
        return None
    path, file, directory = rng.choice(files)
    offset, label, lost = rng.randrange(len(file.cached)), directory.entries.get(LABEL), []
    if _is_segment(path) and isinstance(label, File):
        records = list(scan(bytes(file.cached), json.loads(label.cached)["salt"]))
        with contextlib.suppress(IndexError):
            # Each record is as likely as the next, or the small ones would never be struck.
            _, position, payload, end = rng.choice(records)
            offset = end - 1 - rng.randrange(len(payload) + HEADER_BYTES)
            if payload:
                _, head, batch = decoded(position, payload, 0, with_batch=True)
                if head.source and batch:
                    lost = [Rows(head.source.id.hex(), batch.first, batch.last)]
    file.flip(offset, rng.randrange(8))
    return path, lost


def _is_segment(path: str) -> bool:
    return is_segment(path.rpartition("/")[2])
