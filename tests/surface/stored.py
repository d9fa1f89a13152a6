"""What the samples were made from, and are read with. A sample never changes, so nor does this."""

from datetime import UTC, datetime
from pathlib import Path

from nexusnotify import Gap, Notification
from nexusnotify.log.cursor import Cursor, Place
from nexusnotify.spatial import (
    AllOf,
    AnyOf,
    Circle,
    Crossing,
    Direction,
    Heading,
    Meeting,
    MovingZones,
    Occupancy,
    Proximity,
    Sequence,
    Speed,
    Updates,
    Zones,
)
from nexusnotify.wire.messages import Start, State
from tests.spatial.walks import rectangle, when

SAMPLES = Path(__file__).with_name("samples")
SECRET = (SAMPLES / "secret-1.txt").read_text().strip()
TIME = datetime(2026, 1, 2, 3, 4, 5, 678901, UTC)

NOTIFICATION = Notification(
    "bus/7",
    {"speed": 31.5, "seen": [TIME, b"\0", None, True, -(2**63), "Zürich"]},
    key="7",
    time=TIME,
    location={"type": "Point", "coordinates": [3.0, 4.0]},
    crs="floor",
    headers={"trace": "1"},
    source="ab" * 16,
    source_name="depot",
    seq=12,
)
GAP = Gap("ab" * 16, "depot", 13, None, "lost")
# At a loop time of 0.
CURSOR = Cursor(
    places={
        b"a" * 16: Place(7),
        b"b" * 16: Place(2**40, State.ENDED, -5.0),
        b"c" * 16: Place(1, State.LOST, -60.0),
        b"e" * 16: Place(6, left_behind=True),
    },
    positions={2**56 - 1: 2**40, 3: 12},
    closed_at={3: -30.0},
    start=Start.LAST,
    since=1_767_323_000.25,
    time=1_767_323_045.5,
)
DEPLOYED_AREA = rectangle(0, 0, 100, 80)

_FENCES = {"box": rectangle(2, 2, 12, 12), "disc": Circle((13, 13), 6)}
_COMMON = {"timeout": 20, "crs": "floor"}
DETECTORS = {
    "Zones": lambda: Zones(_FENCES, margin=1.5, dwell=6, **_COMMON),
    "Occupancy": lambda: Occupancy(_FENCES, 7, dwell=2, **_COMMON),
    "Crossing": lambda: Crossing([(-1, 8), (10, 9), (21, 8)], **_COMMON),
    "Speed": lambda: Speed(above=0.5, window=3, **_COMMON),
    "Heading": lambda: Heading(90, **_COMMON),
    "Updates": lambda: Updates(interval=15, distance=5, **_COMMON),
    "Proximity": lambda: Proximity(6, margin=1, **_COMMON),
    "Meeting": lambda: Meeting(9, count=3, **_COMMON),
    "Direction": lambda: Direction(0, of=["o0", "o3", "o4"], distance=25, tolerance=80, **_COMMON),
    "MovingZones": lambda: MovingZones(rectangle(-9, -9, 9, 9), of="o1", **_COMMON),
    "AnyOf": lambda: AnyOf(DETECTORS["Zones"](), DETECTORS["Speed"]()),
    "AllOf": lambda: AllOf(DETECTORS["Zones"](), DETECTORS["Speed"]()),
    "Sequence": lambda: Sequence(DETECTORS["Heading"](), DETECTORS["Zones"](), within=30),
}
# The observers' checkpoints were saved between the two.
BEFORE, AFTER = range(60), range(60, 120)


async def walk(source, seconds: range) -> None:
    """Five objects go to and fro on a floor, each at its own pace. Then the source ends."""
    await source.advertise("floor", crs="floor")
    for second in seconds:
        one, step = second % 5, second // 5
        place = abs((step * (one + 2) + 7 * one) % 40 - 20), abs((step * 3 + 5 * one) % 32 - 16)
        await source.publish("floor", key=f"o{one}", time=when(second), location=place)
    await source.close()
