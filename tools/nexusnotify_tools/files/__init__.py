"""Streaming readers that turn CSV, TSV and JSON Lines files into rows to publish."""

from nexusnotify_tools.files.model import BadRow, ReadOptions, Row, UnreadableFile
from nexusnotify_tools.files.rows import RowReader

__all__ = ["BadRow", "ReadOptions", "Row", "RowReader", "UnreadableFile"]
