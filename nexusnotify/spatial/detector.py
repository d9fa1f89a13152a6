"""The base of all detectors. It lives in `client`, which runs them and lies below this package."""

from nexusnotify.client.detector import Detection, Detector, Position

__all__ = ["Detection", "Detector", "Position"]
