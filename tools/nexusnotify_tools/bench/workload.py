"""What a source sends. Every system is given the same."""

import asyncio
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter

# When it was sent, and its number from 1. A machine's processes all share `perf_counter`.
HEADER = struct.Struct("dQ")


@dataclass
class Workload:
    count: int
    size_bytes: int
    interval_s: float = 0  # none: as fast as the system takes them

    def __post_init__(self) -> None:
        self._due = 0.0

    def payloads(self) -> Iterator[bytes]:
        """Each is stamped as it is taken, so publish it at once."""
        pack, padding = HEADER.pack, os.urandom(self.size_bytes - HEADER.size)
        self._due = perf_counter()
        for number in range(1, self.count + 1):
            yield pack(perf_counter(), number) + padding

    async def pause(self) -> None:
        """Wait for the next payload's turn. Late timers do not lower the average rate."""
        self._due += self.interval_s
        await asyncio.sleep(max(0, self._due - perf_counter()))
