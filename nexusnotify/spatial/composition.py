"""Detectors made of others: all of them, any of them, or one after another."""

import dataclasses
from abc import abstractmethod
from collections import abc
from typing import Any

import msgspec

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted
from nexusnotify.model import FIRST_US, microseconds, time_at
from nexusnotify.spatial.arguments import MAX_PARTS, check_room_for_object, duration_us
from nexusnotify.spatial.deadlines import Deadlines
from nexusnotify.spatial.detector import BuiltIn, Detection, Detector, Fix, Verdict
from nexusnotify.spatial.selection import DetectorPart, Reports, plain_reports, selected, split_part
from nexusnotify.spatial.tracker import restored, unfit

_BEGINNINGS = frozenset({"enter", "start", "meet"})
_ENDINGS = frozenset({"leave", "stop", "part"})
# A crossing is reported after its time, so progress is kept this long past `within`.
_GRACE_US = 3600 * 1_000_000


class _Composite(BuiltIn):
    """Feeds each detector once, even if several parts select from it."""

    _kind: str
    _joins_alike = True

    def __init__(self, parts: tuple[DetectorPart, ...]) -> None:
        if not 2 <= len(parts) <= MAX_PARTS:
            raise InvalidArgument(
                f"{type(self).__name__} has {len(parts)} parts; "
                f"give from 2 to {MAX_PARTS}, each as an argument of its own"
            )
        self._parts = [split_part(part, number) for number, part in enumerate(parts, 1)]
        self._selected = [
            (reports := _reports(one)) and selected(reports, one, only, number)
            for number, (one, only) in enumerate(self._parts, 1)
        ]
        self._detectors = list({id(one): one for one, _ in self._parts}.values())
        self._leaves: list[int] = []
        for one in self._detectors:
            self._leaves += one._leaves if isinstance(one, _Composite) else [id(one)]
        if len(set(self._leaves)) < len(self._leaves):
            raise InvalidArgument(
                "one detector is in two compositions, and would get each position twice; "
                "make one for each"
            )
        frames = list(dict.fromkeys(one.crs for one in self._detectors))
        if len(frames) > 1:
            raise InvalidArgument(f"the parts have the frames {quoted(frames)}; give all one crs")
        self.crs = frames[0]
        self._order = max(one._order for one in self._detectors)

    def _prepare(self, fixes: abc.Sequence[Fix]) -> None:
        for detector in self._detectors:
            detector._give_batch(fixes)

    def _update(self, fix: Fix) -> list[Detection]:
        return self._gather([one._give_fix(fix) for one in self._detectors])

    def _advance(self, time_us: int) -> list[Detection]:
        return self._gather([one._give_time(time_us) for one in self._detectors])

    def finish(self) -> list[Detection]:
        return self._gather([one.finish() for one in self._detectors])

    def save(self) -> Any:
        return [[one.describe().get("kind"), one.save()] for one in self._detectors]

    def load(self, data: Any) -> None:
        saved = restored(self, data, list[tuple[Any, Any]])
        kinds = [one.describe().get("kind") for one in self._detectors]
        if [kind for kind, _ in saved] != kinds:
            raise unfit(self, f"its parts were {quoted([kind for kind, _ in saved])}")
        for detector, (_, state) in zip(self._detectors, saved, strict=True):
            detector.load(state)

    def describe(self) -> dict[str, Any]:
        return {"kind": self._kind, "parts": [[one.describe(), only] for one, only in self._parts]}

    def _expect(self, fixes: abc.Sequence[Fix]) -> None:
        for detector in self._detectors:
            detector._expect(fixes)

    def _update_behind(self, fix: Fix) -> Verdict:
        return self._gather_verdicts(lambda detector: detector._update_behind(fix))

    def _count_open(self) -> int:
        return sum(detector._count_open() for detector in self._detectors)

    def _save_history(self) -> Any:
        return [detector._save_history() for detector in self._detectors]

    def _load_history(self, data: Any) -> None:
        for number, detector in enumerate(self._detectors):
            detector._load_history(data and data[number])

    def _gather_verdicts(self, step: abc.Callable[[Detector], Verdict]) -> Verdict:
        results, are_whole = zip(*map(step, self._detectors), strict=True)
        return self._gather(results), all(are_whole)

    @abstractmethod
    def _combine(self, detection: Detection, parts: list[int]) -> Detection | None:
        """`parts` are those that gave the detection."""

    def _gather(self, results: abc.Sequence[abc.Iterable[Detection] | None]) -> list[Detection]:
        """From what each detector has returned."""
        if not any(results):
            return []
        found: list[tuple[Detection, list[int]]] = []
        for detector, result in zip(self._detectors, results, strict=True):
            # What two detectors both report is one occurrence, of both their parts.
            earlier = {repr(one): parts for one, parts in found} if self._joins_alike else {}
            for one in result or ():
                parts = self._parts_of(one, detector)
                if earlier and (same := earlier.get(repr(one))):
                    same[:] = sorted({*same, *parts})
                elif parts:
                    found.append((one, parts))
        found.sort(key=lambda pair: (pair[0].time, _rank(pair[0])))
        return [made for one, parts in found if (made := self._combine(one, parts))]

    def _parts_of(self, detection: Detection, maker: Detector) -> list[int]:
        fields = _fields(detection).items()
        return [
            number
            for number, (detector, only) in enumerate(self._parts)
            if detector is maker and all(item in fields for item in only.items())
        ]


class AnyOf(_Composite):
    """Reports whatever any part does, with the number of the `part`, from 0.

    A part is a detector, or `(detector, kind)`, or `(detector, {field: value})`.
    """

    _kind = "any-of"
    _joins_alike = False  # each part's beginning needs to be told, since its ending will be

    def __init__(self, *parts: DetectorPart) -> None:
        super().__init__(parts)

    def _update_backlog(self, fixes: abc.Sequence[Fix]) -> Verdict:
        return self._gather_verdicts(lambda detector: detector._update_backlog(fixes))

    def _combine(self, detection: Detection, parts: list[int]) -> Detection | None:
        return dataclasses.replace(detection, data={**detection.data, "part": parts[0]})


class _Step(msgspec.Struct, array_like=True):
    """A detection. Its fields are in msgpack, since JSON cannot hold all that data may.

    `awaits` tells which ending is its own, while it holds.
    """

    time_us: int
    fields: bytes
    awaits: str | None = None


class _PartialMatch(msgspec.Struct, array_like=True):
    """For each part, the steps that count towards it."""

    steps: list[list[_Step]]
    expiry_us: int | None = None


class _Pattern(_Composite):
    """Waits for one object to give a detection of every part."""

    def __init__(self, *parts: DetectorPart, within: float | None = None) -> None:
        super().__init__(parts)
        self._within_us = None if within is None else duration_us("within", within, 0)
        self._progress: dict[str, _PartialMatch] = {}
        self._deadlines = Deadlines()
        self._clock_us = FIRST_US

    def _advance(self, time_us: int) -> list[Detection]:
        found = super()._advance(time_us)
        self._clock_us = max(self._clock_us, time_us)
        while passed := self._deadlines.pop_before(self._clock_us):
            del self._progress[passed[1]]
        return found

    def save(self) -> Any:
        return [super().save(), self._clock_us, msgspec.to_builtins(self._progress)]

    def load(self, data: Any) -> None:
        parts, clock_us, progress = restored(self, data, tuple[Any, int, dict[str, _PartialMatch]])
        if any(len(one.steps) != len(self._parts) for one in progress.values()):
            raise unfit(self, "it had another number of parts")
        super().load(parts)
        self._clock_us, self._progress, self._deadlines = clock_us, progress, Deadlines()
        for key, one in self._progress.items():
            if one.expiry_us is not None:
                self._deadlines.set(key, one.expiry_us)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "within": self._within_us and self._within_us / 1e6}

    def _update_behind(self, fix: Fix) -> Verdict:
        """A part's late detection may have missed its turn in the pattern."""

        def step(detector: Detector) -> Verdict:
            found, is_whole = detector._update_behind(fix)
            found = list(found or ())
            return found, is_whole and not any(one.late for one in found)

        return self._gather_verdicts(step)

    def _count_open(self) -> int:
        return 0

    @abstractmethod
    def _step(
        self, progress: _PartialMatch, step: _Step, detection: Detection, parts: list[int]
    ) -> list[_Step] | None:
        """Return a step for each part, if this one completes the pattern."""

    def _counts(self, part: int, kind: str) -> bool:
        """An ending is no occurrence of its detector, unless the part asks for that kind."""
        return kind not in _ENDINGS or "kind" in self._parts[part][1]

    def _in_time(self, steps: list[_Step]) -> bool:
        times = [step.time_us for step in steps]
        return self._within_us is None or max(times) - min(times) <= self._within_us

    def _combine(self, detection: Detection, parts: list[int]) -> Detection | None:
        key = detection.key or ""
        progress = self._progress.get(key)
        if progress is None:
            check_room_for_object(self, len(self._progress), "within=")
            progress = _PartialMatch([[] for _ in self._parts])
        step = _Step(microseconds(detection.time), msgspec.msgpack.encode(_fields(detection)))
        steps = self._step(progress, step, detection, parts)
        self._keep(key, progress, step.time_us)
        if steps is None:
            return None
        told = [
            {**msgspec.msgpack.decode(one.fields), "time": time_at(one.time_us)} for one in steps
        ]
        time = time_at(max(one.time_us for one in steps))
        return dataclasses.replace(detection, kind=self._kind, time=time, data={"parts": told})

    def _keep(self, key: str, progress: _PartialMatch, now_us: int) -> None:
        if not any(progress.steps):
            self._progress.pop(key, None)
            self._deadlines.cancel(key)
            return
        self._progress[key] = progress
        if self._within_us is not None:
            progress.expiry_us = max(now_us, self._clock_us) + self._within_us + _GRACE_US
            self._deadlines.set(key, progress.expiry_us)


class AllOf(_Pattern):
    """Reports "all-of" when one object has given all its `parts`, in any order.

    They must lie `within` so many seconds. Without that, they must hold at once: an enter holds
    until its leave, unless the part selects one kind, and what has no end holds until it is used.
    Parts are as for `AnyOf`.
    """

    _kind = "all-of"

    def _step(
        self, progress: _PartialMatch, step: _Step, detection: Detection, parts: list[int]
    ) -> list[_Step] | None:
        kind = detection.kind
        about = repr([detection.data.get(field) for field in ("zone", "other", "part")])
        for part in parts:
            others = [one for one in progress.steps[part] if one.awaits not in (None, about)]
            lasts = self._within_us is None and "kind" not in self._parts[part][1]
            if lasts and kind in _BEGINNINGS:
                progress.steps[part] = [*others, _Step(step.time_us, step.fields, about)]
            elif self._counts(part, kind):
                progress.steps[part] = [*others, step]
            elif lasts:
                progress.steps[part] = [one for one in progress.steps[part] if one.awaits != about]
        if not all(progress.steps) or not any(self._counts(part, kind) for part in parts):
            return None
        latest = [steps[-1] for steps in progress.steps]
        if not self._in_time(latest):
            return None
        progress.steps = [[one for one in steps if one.awaits] for steps in progress.steps]
        return latest


class Sequence(_Pattern):
    """Reports "sequence" when one object has given its `parts` one after another.

    The last must come `within` so many seconds of the first. Parts are as for `AnyOf`.
    """

    _kind = "sequence"

    def _step(
        self, progress: _PartialMatch, step: _Step, detection: Detection, parts: list[int]
    ) -> list[_Step] | None:
        # Backwards, so that one detection is not two steps.
        for part in reversed(parts):
            before = progress.steps[part - 1] if part else []
            follows = not part or (before and before[-1].time_us <= step.time_us)
            steps = [*before, step]
            counts = self._counts(part, detection.kind) and step not in before
            if follows and counts and self._in_time(steps):
                if len(steps) == len(self._parts):
                    progress.steps = [[] for _ in self._parts]
                    return steps
                progress.steps[part] = steps
        return None


def _rank(detection: Detection) -> int:
    """What ends at a moment does not overlap with what begins then, unless it was cut short."""
    if detection.kind not in _ENDINGS:
        return 1
    return 2 if "reason" in detection.data else 0


def _fields(detection: Detection) -> dict[str, Any]:
    return {**detection.data, "kind": detection.kind}


def _reports(detector: Detector) -> Reports | None:
    """None if that is not known, as for a detector of the user's own."""
    if type(detector) in (AllOf, Sequence):
        return {"all-of" if type(detector) is AllOf else "sequence": {"parts"}}
    if type(detector) is not AnyOf:
        return plain_reports(detector)
    merged: Reports = {}
    for reports in detector._selected:
        if reports is None:
            return None
        for kind, fields in reports.items():
            merged.setdefault(kind, {"part"}).update(fields)
    return merged
