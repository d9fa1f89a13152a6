"""What a node keeps between the reads of a subscription that has a tolerance."""

import asyncio
from dataclasses import dataclass, field

from nexusnotify.log.journal import Entry
from nexusnotify.node.budget import Budget
from nexusnotify.selectors.thinning import Thinner
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch


@dataclass
class Models:
    """Of one subscription with a tolerance. They are good only from where their page ended."""

    position: int = 0
    thinners: dict[bytes, tuple[Thinner, Budget]] = field(default_factory=dict)
    judged: dict[bytes, int] = field(default_factory=dict)  # the last number, by source
    withheld: dict[bytes, m.SourceInfo] = field(default_factory=dict)  # whose last was not sent
    expiry: asyncio.TimerHandle | None = None

    def free(self, source: bytes | None = None) -> None:
        for one in list(self.thinners) if source is None else [source] * (source in self.thinners):
            thinner, budget = self.thinners.pop(one)
            budget.lend(-thinner.size_bytes)

    def notes(self, position: int) -> list[Entry]:
        """So that no other journal sends a row from among those that were withheld."""
        withheld, self.withheld = self.withheld, {}
        notes = [
            Entry(position, now(), info, None, m.Note(m.Kind.PRESENT, self.judged[one]))
            for one, info in withheld.items()
        ]
        self.judged = {one: self.judged[one] for one in self.thinners}
        return notes

    def thin(
        self, request: m.Read, source: m.SourceInfo, budget: Budget, part: Batch | None
    ) -> Batch | None:
        assert request.selector
        filter, source_id = request.selector.filter, source.id
        if part and filter and filter.bounds:
            if request.numbers.get(source_id, 0) > self.judged.get(source_id, 0):
                self.free(source_id)  # another journal has sent more
            # Whatever the receiver would drop must go before the models see it.
            part = part.after(
                max(request.numbers.get(source_id, 0), source.passed_by(request.passed))
            )
            if not part or not part.count:
                return None
            if source_id not in self.thinners:
                self.thinners[source_id] = Thinner(filter, budget.lend), budget
            self.judged[source_id] = part.last
            part = self.thinners[source_id][0].thin(part)
            if part and part.count and part.last == self.judged[source_id]:
                self.withheld.pop(source_id, None)
            else:
                self.withheld[source_id] = source
        return part if part and part.count else None
