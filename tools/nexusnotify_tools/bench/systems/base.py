"""What the benchmark needs of a system."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from nexusnotify_tools.bench.tally import Tally
from nexusnotify_tools.bench.workload import Supply

PATIENCE_S = 30  # for a server to start, or a path to open


@dataclass(frozen=True)
class Servers:
    urls: Sequence[str]
    pids: Sequence[int] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # what clients need to use them
    subscription_bytes: float | None = None  # what each took, where many were made beforehand


class System(ABC):
    """One way to use a product. `servers`, `send` and `receive` run in different processes."""

    name: str
    family: str
    """What `--system` calls it. A target is judged against the best of a family in its case."""

    def missing(self) -> list[str]:
        """For each part that is not installed, a sentence on how to get it."""
        return []

    @abstractmethod
    async def versions(self) -> dict[str, str]:
        """Of each program and library that it uses."""

    @abstractmethod
    def servers(self, count: int) -> AbstractAsyncContextManager[Servers]:
        """Run a cluster on free ports of loopback. With none, the URL is for the receiver."""

    @abstractmethod
    async def send(self, url: str, event: str, supply: Supply) -> None:
        """Wait until the path to the receiver is open, then publish the supply and flush."""

    @abstractmethod
    async def receive(
        self, url: str, event: str, tally: Tally, subscribed: Callable[[], None]
    ) -> None:
        """Subscribe, say so, and give the tally every message for as long as the process lives."""
