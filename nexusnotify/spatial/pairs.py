"""Keeps track of which objects (subjects) stand in some relation to which others (anchors)."""

from abc import abstractmethod
from typing import Any, NamedTuple

import msgspec

from nexusnotify.errors import LimitExceeded
from nexusnotify.spatial.arguments import MAX_PAIRS, Keys, duration_us, key_set
from nexusnotify.spatial.detector import Position
from nexusnotify.spatial.measures import course, in_space
from nexusnotify.spatial.neighbours import ProximityIndex
from nexusnotify.spatial.tracker import Track, Tracker, unfit


class PairedTrack(Track):
    """`anchors` and `subjects` are the two ends of the pairs that hold."""

    anchors: set[str] = msgspec.field(default_factory=set)
    subjects: set[str] = msgspec.field(default_factory=set)
    area: bytes | None = None
    met_us: int | None = None


class Change(NamedTuple):
    begins: bool
    subject: str
    anchor: str
    time_us: int
    reason: str | None = None


class Pairs(Tracker[PairedTrack]):
    """A pair is judged whenever either reports, unless their times are over `timeout` apart."""

    _track_type = PairedTrack
    _kinds = "leave", "enter"

    def __init__(
        self, of: Keys, keys: Keys, timeout: float, crs: str | None, **described: Any
    ) -> None:
        self._fresh_us = duration_us("timeout", timeout)
        super().__init__(keys, timeout, crs, **described)
        self._subjects, self._anchors = self._keys, key_set("of", of)
        self._keys = self._subjects and self._anchors and self._subjects | self._anchors
        self._described["of"] = self._anchors and sorted(self._anchors)
        self._neighbours = ProximityIndex()
        self._pair_count = 0

    def load(self, data: Any) -> None:
        super().load(data)
        members = self._tracks.items()
        from_subjects = {(key, other) for key, member in members for other in member.anchors}
        if from_subjects != {(other, key) for key, member in members for other in member.subjects}:
            raise unfit(self, "it has a pair with one end")
        self._neighbours = ProximityIndex()
        self._pair_count = sum(len(member.anchors) for member in self._tracks.values())
        for key, member in self._tracks.items():
            self._place(key, member)

    @abstractmethod
    def _reach_m(self, anchor: PairedTrack) -> float | None:
        """No subject further away than this is paired with it. None if none at all can be."""

    @abstractmethod
    def _holds(self, subject: PairedTrack, anchor: PairedTrack, held: bool) -> bool: ...

    def _area_of(self, position: Position) -> bytes | None:
        return None

    def _is_anchor(self, key: str) -> bool:
        return self._anchors is None or key in self._anchors

    def _course(self, anchor: PairedTrack, subject: PairedTrack) -> tuple[float, float]:
        return course(anchor.x, anchor.y, subject.x, subject.y, self.crs)

    def _place(self, key: str, member: PairedTrack) -> None:
        point = in_space(member.x, member.y, self.crs)
        self._neighbours.discard(key)
        if self._subjects is None or key in self._subjects:
            self._neighbours.add_subject(key, point)
        if self._is_anchor(key) and (reach_m := self._reach_m(member)) is not None:
            self._neighbours.add_anchor(key, point, reach_m)

    def _moved(self, position: Position, now_us: int, track: PairedTrack | None) -> None:
        key = position.key
        member = self._follow(position, now_us, track)
        member.area = self._area_of(position) if self._is_anchor(key) else None
        self._place(key, member)
        near = {(key, other) for other in self._neighbours.anchors_near(key)}
        near |= {(other, key) for other in self._neighbours.subjects_near(key)}
        judged = (self._judge(*pair, pair in near) for pair in near | _pairs_of(key, member))
        self._apply(sorted(filter(None, judged)))

    def _judge(self, subject_key: str, anchor_key: str, near: bool) -> Change | None:
        subject, anchor = self._tracks[subject_key], self._tracks[anchor_key]
        held = anchor_key in subject.anchors
        older_us, newer_us = sorted((subject.time_us, anchor.time_us))
        if (stale_us := older_us + self._fresh_us) < newer_us:
            return Change(False, subject_key, anchor_key, stale_us, "timeout") if held else None
        if held == (near and self._holds(subject, anchor, held)):
            return None
        return Change(not held, subject_key, anchor_key, newer_us)

    def _lost(self, key: str, track: PairedTrack, time_us: int, reason: str) -> None:
        self._neighbours.discard(key)
        changes = []
        for pair in sorted(_pairs_of(key, track)):
            last_us = max(time_us, *(self._tracks[one].time_us for one in pair))
            changes.append(Change(False, *pair, last_us, reason))
        self._apply(changes)

    def _apply(self, changes: list[Change]) -> None:
        count = self._pair_count + sum(1 if change.begins else -1 for change in changes)
        if count > max(MAX_PAIRS, self._pair_count):
            raise LimitExceeded(
                f"{type(self).__name__} would hold {count:,} pairs of objects; the limit is "
                f"{MAX_PAIRS:,} (shorten the distance, or select fewer objects)"
            )
        self._pair_count = count
        for change in changes:
            self._tracks[change.subject].anchors ^= {change.anchor}
            self._tracks[change.anchor].subjects ^= {change.subject}
        self._report(changes)

    def _report(self, changes: list[Change]) -> None:
        for begins, key, other, time_us, reason in changes:
            subject = self._tracks[key]
            data: dict[str, Any] = {"other": other}
            if reason:
                data["reason"] = reason
            else:
                distance, bearing = self._course(self._tracks[other], subject)
                data.update(distance=distance, bearing=bearing if distance else None)
            self._emit(self._kinds[begins], key, time_us, subject, **data)


def _pairs_of(key: str, member: PairedTrack) -> set[tuple[str, str]]:
    return {(key, other) for other in member.anchors} | {(other, key) for other in member.subjects}
