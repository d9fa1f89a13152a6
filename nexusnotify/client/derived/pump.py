"""Runs a transformation on what arrives, and numbers what comes of it."""

from collections.abc import Callable, Iterable

from nexusnotify.client.derived.intake import Intake
from nexusnotify.client.derived.outlet import Outlet
from nexusnotify.client.derived.transformation import Aside, Derived, Transformation
from nexusnotify.model import Gap, Notification

# With this many unread, no more is taken in, so a slow reader paces its sources as any other does.
MAX_UNREAD = 10_000
_BATCH = 1024


class Pump:
    """`made` collects the results, and whoever is given to `run` takes them from there."""

    def __init__(
        self, transformation: Transformation, intake: Intake, outlet: Outlet, source: str
    ) -> None:
        self.transformation = transformation
        self.intake = intake
        self.outlet = outlet
        self.source = source
        self.seq = 0
        self.made: list[Notification | Gap] = []
        self.steps = 0  # those that took or made something
        self.finishes = False  # whether the end of the intake closes what is still open

    async def run(self, pass_on: Callable[[], None]) -> None:
        """Return when the intake has been closed and all is made. Raise what the work raises."""
        intake, outlet = self.intake, self.outlet
        while intake.open or intake.has_queue or (outlet.open and self.transformation.has_backlog):
            if outlet.queued + len(self.made) >= MAX_UNREAD:
                intake.stop_listening()
                await outlet.eased.wait()
                continue
            intake.listen()
            self._step()
            pass_on()
            await intake.pause(is_busy=self.transformation.has_backlog)
        if outlet.open and self.finishes:
            self.steps += 1
            self._number(self.transformation.finish())

    def _step(self) -> None:
        before = self.seq
        batch, gap = self.intake.next_batch(0 if self.transformation.has_backlog else _BATCH)
        self._number(self.transformation.step(batch, gap, self.intake))
        if gap:
            self.made.append(gap)
        if batch or gap or self.seq != before:
            self.steps += 1

    def _number(self, results: Iterable[Derived | Aside]) -> None:
        for result in results:
            if isinstance(result, Aside):
                self.made.append(result)
                continue
            event, data, key, time, location, crs = result
            self.seq += 1
            self.made.append(
                Notification(
                    event,
                    data,
                    key=key,
                    time=time,
                    location=location,
                    crs=crs,
                    source=self.source,
                    source_name=event,
                    seq=self.seq,
                )
            )
