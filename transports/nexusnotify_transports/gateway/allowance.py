"""Bounds the time that a token's geometry, conditions and units take from the node's loop."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from nexusnotify.errors import InvalidCondition, InvalidGeometry, InvalidUnits, LimitExceeded
from nexusnotify.geo.frames import frame_of, registered_name
from nexusnotify.limits import KIB, MAX_NAME_BYTES, MIB, check_text, size_text
from nexusnotify.selectors.boxes import wanted_by
from nexusnotify.selectors.filters import new_filter
from nexusnotify.tasks import now
from nexusnotify.units.conversion import checked_units
from nexusnotify_transports.gateway.place_input import Place, UnitNames, is_geojson

MAX_GEOJSON_CHARACTERS = 2 * MIB
MAX_POSITIONS = 20_000
MAX_WHERE_BYTES = 16 * KIB
MAX_REQUEST_UNITS = 500
MAX_WAIT_S = 5.0
# A filter is checked three times on its way, so this leaves at least half of the loop to others.
TURN_PER_CHECK = 6
_BURST_S = 0.5

_loaded: set[Callable[[], object]] = set()


class Allowance:
    def __init__(self) -> None:
        self._line = asyncio.Lock()
        self._free_at = -math.inf

    @asynccontextmanager
    async def turn(
        self,
        places: Iterable[Place | None],
        units: Iterable[UnitNames],
        where: str | None = None,
        frames: Iterable[str | None] = (),
    ) -> AsyncIterator[None]:
        """For checking a request's parts, without awaiting. Bare points need no turn."""
        shapes = [one for one in places if isinstance(one, dict) or is_geojson(one)]
        unit_count = sum(map(len, set(units)))
        has_system = any(one and registered_name(one[:MAX_NAME_BYTES]) for one in set(frames))
        if not shapes and not unit_count and where is None and not has_system:
            yield
            return
        _check_geojson([one for one in shapes if isinstance(one, str)])
        check_text("where", where or "", MAX_WHERE_BYTES, InvalidCondition)
        if unit_count > MAX_REQUEST_UNITS:
            raise InvalidUnits(
                f"the request names {unit_count:,} units; the limit is {MAX_REQUEST_UNITS:,} "
                "(split the batch)"
            )
        needs = (shapes, _shapes), (unit_count, _units), (where is not None, _conditions)
        for needed, load in (*needs, (has_system, _systems)):
            if needed and load not in _loaded:
                await asyncio.to_thread(load)  # each library takes tenths of a second to import
                _loaded.add(load)
        await self._wait()
        began_s = time.thread_time()
        try:
            yield
        finally:
            earned_s = (time.thread_time() - began_s) * TURN_PER_CHECK
            self._free_at = max(self._free_at, now() - _BURST_S) + earned_s

    async def _wait(self) -> None:
        try:
            async with asyncio.timeout(MAX_WAIT_S), self._line:
                if self._free_at > now():
                    await asyncio.sleep(self._free_at - now())
        except TimeoutError:
            raise LimitExceeded(
                f"this token's geometry, conditions and units waited {MAX_WAIT_S:g} s for their "
                "turn to be checked, which is the limit (send fewer or simpler ones, or use the "
                "Python client)"
            ) from None


def _check_geojson(texts: list[str]) -> None:
    """Every position opens a bracket, so they can be counted without parsing."""
    characters = sum(map(len, texts))
    if characters > MAX_GEOJSON_CHARACTERS:
        raise InvalidGeometry(
            f"the request has {size_text(characters)} of GeoJSON; the limit is "
            f"{size_text(MAX_GEOJSON_CHARACTERS)} (simplify it, or use the Python client)"
        )
    positions = sum(text.count("[") for text in texts)
    if positions > MAX_POSITIONS:
        raise InvalidGeometry(
            f"the request's GeoJSON has {positions:,} positions and other arrays; the limit is "
            f"{MAX_POSITIONS:,} (simplify it, split the batch, or use the Python client)"
        )


def _shapes() -> None:
    triangle = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [0, 1], [0, 0]]]}
    for area in (triangle, {"type": "Circle", "coordinates": [0, 0], "radius": 1}):
        filter = new_filter(area, "intersects", None, None, ())
        assert filter
        wanted_by(filter)


def _systems() -> None:
    frame_of("EPSG:3857")


def _units() -> None:
    checked_units({"length": "m"})


def _conditions() -> None:
    new_filter(None, "intersects", None, "a = 1", ())
