"""A task: some consecutive operators of a query, to be run at one node."""

import msgspec

from nexusnotify.wire.messages import Scope

MAX_TASKS = 512
PER_SOURCE = ("scan", "filter", "partial")


class Reads(msgspec.Struct, frozen=True):
    stream: str
    operator: str  # the last before it
    shares: int  # into how many parts the sources are divided there, or 0 if it sends no beats


class Task(msgspec.Struct, frozen=True):
    """The tasks of one `stream` are copies, or divide the sources among them, or both."""

    stream: str
    number: int
    operators: tuple[str, ...]
    reads: Reads | None = None
    copy: int = 0
    shares: tuple[int, ...] = (0,)
    scope: Scope | None = None
    fragment: tuple[int, int] | None = None
    beats: bool = False
    is_shared: bool = False  # by queries that differ in their areas
    node: str = ""
    rank: int = 0

    @property
    def seniority(self) -> int:
        """Among the copies of a task, the lowest has run for longest."""
        return self.rank * MAX_TASKS + self.number

    @property
    def id(self) -> str:
        return f"{self.stream}/{self.number}"
