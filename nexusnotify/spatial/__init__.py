"""Spatial events: detectors that turn positions into enters, leaves, crossings and meetings."""

from nexusnotify.spatial.circle import Circle
from nexusnotify.spatial.composition import AllOf, AnyOf, Sequence
from nexusnotify.spatial.crossing import Crossing
from nexusnotify.spatial.detector import Detection, Detector, Position
from nexusnotify.spatial.motion import Heading, Speed, Updates
from nexusnotify.spatial.occupancy import Occupancy
from nexusnotify.spatial.relations import Direction, Meeting, MovingZones, Proximity
from nexusnotify.spatial.zones import Zones

__all__ = [
    "AllOf",
    "AnyOf",
    "Circle",
    "Crossing",
    "Detection",
    "Detector",
    "Direction",
    "Heading",
    "Meeting",
    "MovingZones",
    "Occupancy",
    "Position",
    "Proximity",
    "Sequence",
    "Speed",
    "Updates",
    "Zones",
]
