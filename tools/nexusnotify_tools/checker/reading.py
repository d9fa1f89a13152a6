"""Follows what one subscription saw of one source, and notes each breach of the promise."""

import math

from nexusnotify_tools.checker.allowance import Allowance
from nexusnotify_tools.checker.history import Delivered, Missed, Resumed, Subscribed
from nexusnotify_tools.checker.ledger import Ledger
from nexusnotify_tools.checker.outages import calm
from nexusnotify_tools.checker.verdict import Rule, Violation


class Reading:
    def __init__(
        self, subscribed: Subscribed, ledger: Ledger, allowance: Allowance, recovery_s: float
    ) -> None:
        self.violations: list[Violation] = []
        self._subscribed = subscribed
        self._ledger = ledger
        self._allowance = allowance
        self._recovery_s = recovery_s
        self._matching = ledger.matching(subscribed)
        self._new = ledger.matching(subscribed, after=subscribed.time)
        self._owed = self._new.copy()
        self._seen = bytearray(ledger.head + 1)
        self._position = 0
        self._heard_at = -math.inf
        self._told_lost = False
        self._doubted_at = -math.inf
        self._may_repeat = False

    def see(self, entry: Delivered | Missed | Resumed) -> None:
        if isinstance(entry, Resumed):
            self._may_repeat = entry.may_repeat
            self._allowance.resumed(entry)
            return
        if not entry.source:
            self._doubted_at = entry.time
            return
        if self._may_repeat and entry.first <= self._position:
            self._position = entry.first - 1
        self._may_repeat = False
        if isinstance(entry, Delivered):
            self._delivered(entry)
            self._heard_at, self._told_lost = entry.until, False
        else:
            self._missed(entry)
            self._heard_at, self._told_lost = entry.time, entry.last is None

    def finish(self, time: float, *, still_open: bool) -> None:
        first = self._first_unexplained(self._ledger.head)
        if first < 0:
            return
        if still_open:
            self._check_flushes(first, self._ledger.head, time)
        if self._told_lost and self._ledger.closed:
            return
        if self._heard_at == -math.inf and (
            (self._ledger.run_of(first).time < self._doubted_at and self._ledger.closed)
            or self._allowance.may_go_unheard(first, time)
        ):
            return
        if not still_open:
            self._check_delay(first, time)
        elif self._told_lost:
            self._flag("no-recovery", time, f"never got {first} onwards, though the source lived")
        else:
            self._flag("silent-loss", time, f"never got {first} onwards, nor a gap")

    def _delivered(self, run: Delivered) -> None:
        if not run.intact:
            self._flag("corrupt", run.time, f"got {run.first} with the wrong event or data")
        numbers = run.numbers
        if run.first < 1 or run.last > self._ledger.head:
            # A source that was killed may not have recorded the last that it published.
            if run.first < 1 or not (self._ledger.closed and self._ledger.closed.crashed):
                self._flag("never-published", run.time, f"got {run.last}, which nobody published")
            numbers = range(max(run.first, 1), min(run.last, self._ledger.head) + 1, run.step)
        if run.first <= self._position:
            again = self._seen[run.first : run.first + 1] == b"\1"
            text = "again" if again else f"after {self._position}"
            self._flag("duplicate" if again else "order", run.time, f"got {run.first} {text}")
        at = slice(numbers.start, numbers.stop, numbers.step)
        if (stray := self._matching[at].find(0)) >= 0:
            self._flag("not-matching", run.time, f"got {numbers[stray]}, which does not match")
        if numbers and self._owed[numbers[0]]:
            self._check_delay(numbers[0], run.time)
        self._seen[at] = b"\1" * len(numbers)
        self._owed[at] = bytes(len(numbers))
        self._pass(run.last, run.time)
        self._owe_the_rest()

    def _missed(self, gap: Missed) -> None:
        span = f"{gap.first} " + ("onwards" if gap.last is None else f"to {gap.last}")
        if gap.first <= self._position:
            self._flag("order", gap.time, f"was told of a gap, {span}, after {self._position}")
            return
        self._pass(gap.first - 1, gap.time)
        if gap.last is None:
            if not self._allowance.may_seem_lost(gap.time):
                self._flag("needless-gap", gap.time, f"missed {span}, but the source was not lost")
            return
        first = self._owed.find(1, gap.first, gap.last + 1)
        if first >= 0:
            self._check_delay(first, gap.time)
            self._check_flushes(first, gap.last, gap.time)
        first, last = (
            find(1, gap.first, gap.last + 1) for find in (self._new.find, self._new.rfind)
        )
        heard = self._heard_at > -math.inf
        if first >= 0 and (objection := self._allowance.objection(gap, first, last, heard=heard)):
            self._flag("needless-gap", gap.time, f"missed {span}, but {objection}")
        self._position = max(self._position, gap.last)

    def _pass(self, position: int, time: float) -> None:
        skipped = self._first_unexplained(position)
        if skipped >= 0:
            self._flag("silent-loss", time, f"went past {skipped} with no gap")
        self._position = max(self._position, position)

    def _first_unexplained(self, last: int) -> int:
        """A disk cannot say whose notifications it has lost, so its gap stands for all of them."""
        seq = self._owed.find(1, self._position + 1, last + 1)
        while (
            seq >= 0
            and self._ledger.run_of(seq).time < self._doubted_at
            and self._allowance.disk_may_lack(seq, self._doubted_at)
        ):
            seq = self._owed.find(1, seq + 1, last + 1)
        return seq

    def _owe_the_rest(self) -> None:
        """What is retained is not known here, but after the first of it none may be skipped."""
        if self._heard_at == -math.inf and self._subscribed.retained:
            after = self._position + 1
            self._owed[after:] = self._matching[after:]

    def _check_flushes(self, first: int, last: int, time: float) -> None:
        """These will never come. Each is the business of the first flush that covered it."""
        for flush in self._ledger.flushes:
            seq = self._new.find(1, first, min(last, flush.last) + 1)
            if seq >= 0 and self._allowance.is_bound_by(flush, seq, time):
                self._flag("false-success", time, f"never got {seq}, though a flush had said yes")
                return
            first = max(first, flush.last + 1)

    def _check_delay(self, seq: int, time: float) -> None:
        since = max(self._ledger.run_of(seq).until, self._heard_at, self._subscribed.time)
        if time - since <= self._recovery_s or (self._told_lost and self._ledger.closed):
            return
        for span in calm(self._allowance.delays, since, time):
            if span.length_s > self._recovery_s:
                text = f"waited for {seq} through {span.length_s:.1f} s without a fault"
                self._flag("no-recovery", span.end, text)

    def _flag(self, rule: Rule, time: float, text: str) -> None:
        name, opened = self._subscribed.subscription, self._ledger.opened
        text = f"{name}, reading {opened.process}, {text}"
        self.violations.append(Violation(rule, time, text, opened.source, name))
