"""Reads GeoJSON, and checks its structure. Coordinates are left to `matching.geometry`."""

import logging
import os
from pathlib import Path
from typing import Any

from nexusnotify_tools.files.jsonlines import parse_json
from nexusnotify_tools.files.lines import Lines
from nexusnotify_tools.files.model import UnreadableFile

MAX_DOCUMENT_CHARS = 256 * 1024 * 1024

_log = logging.getLogger(__name__)


def read_geojson(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A whole file as one GeoJSON object. Raises UnreadableFile, with the file and the place."""
    try:
        with Path(path).open("rb") as stream:
            lines = Lines(stream, None, lambda note: _log.warning("%s: %s", path, note))
            document = parse_json(lines.whole(MAX_DOCUMENT_CHARS))
    except ValueError as error:
        raise UnreadableFile(f"{path}: {error}") from None
    except OSError as error:
        raise UnreadableFile(f"{path}: {error.strerror or error}") from None
    if not isinstance(document, dict):
        raise UnreadableFile(f"{path}: this is not a GeoJSON object")
    return document
