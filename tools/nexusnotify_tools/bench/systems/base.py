"""What the benchmark needs of a system."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from nexusnotify_tools.bench.tally import Tally
from nexusnotify_tools.bench.workload import Workload


class System(ABC):
    """`servers`, `send` and `receive` are each called in a different process."""

    name: str

    def missing(self) -> list[str]:
        """For each part that is not installed, a sentence on how to get it."""
        return []

    def variables(self) -> dict[str, str]:
        """What its source and receiver need in their environment to use `servers`."""
        return {}

    @abstractmethod
    async def version(self) -> str: ...

    @abstractmethod
    def servers(self, count: int) -> AbstractAsyncContextManager[list[str]]:
        """Run a cluster on free ports of loopback, and give a URL for each member."""

    @abstractmethod
    async def send(self, url: str, event: str, workload: Workload) -> None:
        """Wait until the path to the receiver is open, then publish the workload and flush."""

    @abstractmethod
    async def receive(
        self, url: str, event: str, tally: Tally, subscribed: Callable[[], None]
    ) -> None:
        """Subscribe, say so, and give the tally every payload until cancelled."""
