"""One copy's files at the node that keeps it. All of this blocks, and so runs off the loop."""

from nexusnotify.errors import StorageError
from nexusnotify.folder import DRAFT, LOCK, Folder
from nexusnotify.log.disk.label import read_label
from nexusnotify.log.disk.records import HEADER_BYTES, load_one, save_one, scan
from nexusnotify.log.disk.segments import is_segment
from nexusnotify.log.disk.store import FORMAT, VERSION
from nexusnotify.wire import messages as m

_LEAD, _RIVALS = "lead", "rivals"


def save_lead(folder: Folder, lead_s: float) -> None:
    """By which the journal's clock is ahead of the holder's."""
    save_one(folder, _LEAD, 0, lead_s)


def load_lead(folder: Folder) -> float | None:
    return load_one(folder, _LEAD, 0, float)


def save_rivals(folder: Folder, rivals: frozenset[int]) -> None:
    """The other nodes that may have a fuller copy."""
    save_one(folder, _RIVALS, 0, sorted(rivals))


def load_rivals(folder: Folder) -> frozenset[int]:
    return load_one(folder, _RIVALS, 0, frozenset[int]) or frozenset()


def take_stock(folder: Folder) -> dict[str, int]:
    """Its files, with the last segment cut back to what is sound, since that can be sent again."""
    folder.lock()
    for name in [one for one in folder.sizes() if one.endswith(DRAFT)]:
        folder.remove(name)
    try:
        label = read_label(folder, FORMAT, VERSION)
    except StorageError:
        label = None
    segments = list(filter(is_segment, folder.sizes()))
    if label is None:
        for name in [one for one in folder.sizes() if one != LOCK]:
            folder.remove(name)
    elif segments:
        size_bytes = 0
        for record in scan(folder.read(segments[-1]), label["salt"]):
            if record.end - len(record.payload) - HEADER_BYTES == size_bytes:
                size_bytes = record.end
        folder.truncate(segments[-1], size_bytes)
        folder.sync(segments[-1])
    folder.sync_names()
    return {name: size for name, size in folder.sizes().items() if name != LOCK}


def apply(folder: Folder, copy: m.Copy) -> int:
    """Return the size of the copy."""
    for piece in copy.pieces:
        folder.write(piece.name if piece.extends else piece.name + DRAFT, piece.offset, piece.data)
        if piece.extends:
            folder.sync(piece.name)
            if not piece.offset:
                folder.sync_names()
        elif piece.ends:
            folder.commit(piece.name)
    for name in copy.removed:
        folder.remove(name)
    return sum(folder.sizes().values())
