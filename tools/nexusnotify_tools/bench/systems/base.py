"""What the benchmark needs of a system."""

import platform
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from nexusnotify_tools.bench.tally import Inbox
from nexusnotify_tools.bench.workload import Supply, Workload

PATIENCE_S = 30  # for a server to start, or a path to open


@dataclass(frozen=True)
class Servers:
    urls: Sequence[str]
    pids: Sequence[int] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # what clients need to use them


class Subject:
    """Whatever has a row in the report."""

    name: str
    family = "bare"  # what `--system` calls it
    ours = False

    def missing(self) -> list[str]:
        """For each part that is not installed, a sentence on how to get it."""
        return []

    async def version(self) -> str:
        """Of the program and the library that it uses."""
        return f"Python {platform.python_version()}"


class Loop(Subject, ABC):
    """A yardstick that does only the core of a case's work, in one process."""

    @abstractmethod
    def seconds(self, workload: Workload) -> float: ...


class System(Subject, ABC):
    """One way to use a product. `servers`, `send` and `receive` run in different processes."""

    metered: tuple[str, ...] = ("source", "servers", "receiver")

    @abstractmethod
    def servers(self, count: int) -> AbstractAsyncContextManager[Servers]:
        """Run a cluster on free ports of loopback. With none, the URL is for the receiver."""

    @abstractmethod
    async def send(self, url: str, supply: Supply) -> None:
        """Wait until the path to the receiver is open, then publish the supply and flush."""

    @abstractmethod
    async def receive(self, url: str, inbox: Inbox) -> None:
        """Subscribe, say so, and give the inbox every message for as long as the process lives."""
