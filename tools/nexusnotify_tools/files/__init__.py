"""Readers that turn CSV, TSV, JSON Lines, GeoJSON, GPX and NMEA files into rows to publish."""

from nexusnotify_tools.files.geojson import read_geojson
from nexusnotify_tools.files.model import BadRow, ReadOptions, Row, UnreadableFile
from nexusnotify_tools.files.rows import RowReader

__all__ = ["BadRow", "ReadOptions", "Row", "RowReader", "UnreadableFile", "read_geojson"]
