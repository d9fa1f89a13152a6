"""Offsets that any release gave Spark still stand for the same batch."""

import json

import pytest

from nexusnotify.spark.offsets import Offset, spans_between
from tests.surface.stored import GAP, SAMPLES


@pytest.mark.parametrize(("version", "positions"), [(1, {}), (2, {99: 12})])
def test_offsets_of_each_version_are_still_read(version: int, positions: dict[int, int]) -> None:
    stored = json.loads((SAMPLES / f"offsets-{version}.json").read_text())
    first, last = map(Offset.parse, stored)
    assert spans_between(first, last) == {b"a" * 16: (4, 7), b"b" * 16: (0, 300)}
    assert spans_between(last, last) == {}
    assert (last.gaps, last.decoded().positions) == ([GAP], positions)
    assert json.dumps([first.stored(), last.stored()]) == json.dumps(stored)
