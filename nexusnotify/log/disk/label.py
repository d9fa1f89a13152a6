"""The file that says what a folder is, and whose. It is read before anything there is changed."""

import json
import zlib
from typing import Any

from nexusnotify.errors import StorageError
from nexusnotify.folder import DRAFT, LOCK, Folder
from nexusnotify.limits import KIB, quoted

LABEL = "format.json"
_MAX_BYTES = 64 * KIB
_HARMLESS = (LOCK, LABEL + DRAFT, "lost+found")  # the last is in the root of a new volume


def read_label(folder: Folder, form: str, version: int) -> dict[str, Any] | None:
    """None for a folder that is new."""
    names = folder.sizes()
    if LABEL not in names:
        if others := [one for one in names if one not in _HARMLESS and not one.startswith(".")]:
            raise StorageError(
                f"the folder {folder.path} has other files, such as {quoted(others[0])}, and no "
                f"{LABEL} (give an empty folder, or restore that file)"
            )
        return None
    try:
        label = json.loads(folder.read(LABEL, 0, _MAX_BYTES))
        found, written = label["format"], int(label["version"])
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
        raise _damaged(folder) from None
    if found != form:
        raise StorageError(
            f"the folder {folder.path} holds a {quoted(found)}, not a {form!r} (give each its own)"
        )
    if written > version:
        raise StorageError(
            f"the folder {folder.path} is of format {written}, and this release reads up to "
            f"{version} (upgrade, or give another folder)"
        )
    if label.pop("crc", None) != _crc(label):
        raise _damaged(folder)
    return dict(label)


def write_label(folder: Folder, form: str, version: int, members: dict[str, Any]) -> None:
    label = members | {"format": form, "version": version}
    folder.replace(LABEL, [json.dumps(label | {"crc": _crc(label)}, indent=2).encode(), b"\n"])


def _crc(label: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(label, sort_keys=True).encode())


def _damaged(folder: Folder) -> StorageError:
    return StorageError(
        f"{LABEL} in {folder.path} is damaged (restore it from a copy, or give another folder)"
    )
