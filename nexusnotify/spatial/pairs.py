"""Keeps track of which objects (subjects) stand in some relation to which others (anchors)."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from nexusnotify.errors import LimitExceeded
from nexusnotify.model import FIRST_US
from nexusnotify.spatial.arguments import MAX_PAIRS, Keys, duration_us, key_set
from nexusnotify.spatial.detector import Fix, Order, Verdict, marked_late
from nexusnotify.spatial.measures import course, in_space
from nexusnotify.spatial.neighbours import ProximityIndex
from nexusnotify.spatial.past import PastPositions
from nexusnotify.spatial.tracker import Track, Tracker, unfit


class PairedTrack(Track):
    """`anchors` and `subjects` are the two ends of the pairs that hold."""

    anchors: set[str] = msgspec.field(default_factory=set)
    subjects: set[str] = msgspec.field(default_factory=set)
    area: bytes | None = None
    met_us: int | None = None


_NOBODY: set[str] = set()


class Change(NamedTuple):
    begins: bool
    subject: str
    anchor: str
    time_us: int
    reason: str | None = None


class Pairs(Tracker[PairedTrack]):
    """A pair is judged whenever either reports, by where both were last seen up to that time."""

    _track_type = PairedTrack
    _kinds = "leave", "enter"
    _order = Order.SHARED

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
        self._past = PastPositions[PairedTrack](self._fresh_us, self._place_in)
        self._expected: set[tuple[str, int]] = set()  # keys and times
        self._changed_us: dict[str, int] = {}  # when a pair of the object last began or ended
        self._is_behind = False
        self._is_whole = True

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

    def _expect(self, fixes: Sequence[Fix]) -> None:
        self._expected = {(one.key, one.time_us) for one in fixes}

    def _update_behind(self, fix: Fix) -> Verdict:
        self._is_behind = self._is_whole = True
        found, is_whole = super()._update_behind(fix)
        self._is_behind = False
        return marked_late(found), is_whole and self._is_whole

    def _count_open(self) -> int:
        return self._pair_count

    def _load_history(self, data: Any) -> None:
        """Past positions are too many to save, so one from before the restart is in doubt."""
        super()._load_history(data)
        self._past.since_us = self._clock_us + (self._clock_us > FIRST_US)

    @abstractmethod
    def _reach_m(self, anchor: PairedTrack) -> float | None:
        """No subject further away than this is paired with it. None if none at all can be."""

    @abstractmethod
    def _holds(self, subject: PairedTrack, anchor: PairedTrack, held: bool) -> bool: ...

    def _area_of(self, fix: Fix) -> bytes | None:
        return None

    def _is_anchor(self, key: str) -> bool:
        return self._anchors is None or key in self._anchors

    def _course(self, anchor: PairedTrack, subject: PairedTrack) -> tuple[float, float]:
        return course(anchor.x, anchor.y, subject.x, subject.y, self.crs)

    def _place(self, key: str, member: PairedTrack) -> None:
        self._place_in(self._neighbours, key, key, member)

    def _place_in(self, index: ProximityIndex, name: str, key: str, member: PairedTrack) -> None:
        point = in_space(member.x, member.y, self.crs)
        if self._subjects is None or key in self._subjects:
            index.add_subject(name, point)
        if self._is_anchor(key) and (reach_m := self._reach_m(member)) is not None:
            index.add_anchor(name, point, reach_m)
        else:
            index.discard_anchor(name)

    def _moved(self, fix: Fix, track: PairedTrack | None) -> None:
        key, now_us, expected = fix.key, fix.time_us, self._expected
        expected.discard((key, now_us))
        if track:
            self._past.add(key, _place_of(track), now_us, self._clock_us)
        member = self._follow(fix, track)
        member.area = self._area_of(fix) if self._is_anchor(key) else None
        self._place(key, member)
        anchors, subjects = self._neighbours.anchors_near(key), self._neighbours.subjects_near(key)
        if not (anchors or subjects or member.anchors or member.subjects or self._is_behind):
            return
        near = _pairs(key, anchors, subjects)
        # Where the other has a position of the same time, the pair is judged at that one.
        pairs = [
            pair
            for pair in near | _pairs(key, member.anchors, member.subjects)
            if (pair[pair[0] == key], now_us) not in expected
        ]
        if self._is_behind:
            self._apply(sorted(self._judge_behind(key, member, pairs, near)))
        else:
            self._apply(sorted(filter(None, (self._judge(*pair, pair in near) for pair in pairs))))

    def _judge_behind(
        self,
        key: str,
        member: PairedTrack,
        pairs: list[tuple[str, str]],
        near: set[tuple[str, str]],
    ) -> list[Change]:
        """A pair whose other has moved on is judged only if all its positions since then agree."""
        now_us, changes = member.time_us, []
        if now_us < self._past.since_us or self._changed_us.get(key, FIRST_US) >= now_us:
            self._is_whole = False
        # By pair, the stretches of time for which it holds with the other's past positions.
        spans: dict[tuple[str, str], list[tuple[int, int]]] = {}
        for other, then, until_us in self._past.near(key, member):
            ends = {key: member, other: then}
            for pair in ((key, other), (other, key)):
                if self._held_then(*pair, ends[pair[0]], ends[pair[1]]):
                    spans.setdefault(pair, []).append((then.time_us, until_us))
        for pair in pairs:
            subject, anchor = self._tracks[pair[0]], self._tracks[pair[1]]
            newer_us, held = max(subject.time_us, anchor.time_us), pair[1] in subject.anchors
            past = spans.pop(pair, [])
            change = self._judge(*pair, pair in near)
            if newer_us > now_us:
                held_us = sum(min(end, newer_us) - max(start, now_us) for start, end in past)
                holds = held != bool(change)
                is_known = now_us >= self._past.since_us and newer_us - now_us <= self._fresh_us
                if not is_known or held_us != (newer_us - now_us) * holds:
                    self._is_whole = False
                    continue
            if change:
                since_us = self._changed_us.get(key, FIRST_US)
                changes.append(change._replace(time_us=max(min(change.time_us, now_us), since_us)))
        if spans:
            self._is_whole = False
        return changes

    def _held_then(
        self, subject_key: str, anchor_key: str, subject: PairedTrack, anchor: PairedTrack
    ) -> bool:
        if self._subjects is not None and subject_key not in self._subjects:
            return False
        if not self._is_anchor(anchor_key) or self._reach_m(anchor) is None:
            return False
        held = anchor_key in self._tracks.get(subject_key, subject).anchors
        return self._holds(subject, anchor, held)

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
        for pair in sorted(_pairs(key, track.anchors, track.subjects)):
            last_us = max(time_us, *(self._tracks[one].time_us for one in pair))
            changes.append(Change(False, *pair, last_us, reason))
        self._apply(changes)
        self._changed_us.pop(key, None)
        self._past.add(key, _place_of(track), time_us + 1, self._clock_us)

    def _apply(self, changes: list[Change]) -> None:
        if not changes:
            return
        count = self._pair_count + sum(1 if change.begins else -1 for change in changes)
        if count > max(MAX_PAIRS, self._pair_count):
            raise LimitExceeded(
                f"{type(self).__name__} would hold {count:,} pairs of objects; the limit is "
                f"{MAX_PAIRS:,} (shorten the distance, or select fewer objects)"
            )
        self._pair_count = count
        for change in changes:
            self._changed_us[change.subject] = self._changed_us[change.anchor] = change.time_us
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


def _place_of(member: PairedTrack) -> PairedTrack:
    return PairedTrack(member.time_us, member.x, member.y, 0, _NOBODY, _NOBODY, member.area)


def _pairs(key: str, anchors: set[str], subjects: set[str]) -> set[tuple[str, str]]:
    return {(key, other) for other in anchors} | {(other, key) for other in subjects}
