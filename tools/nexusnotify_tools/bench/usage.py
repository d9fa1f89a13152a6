"""The processor time and memory of other processes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from nexusnotify.errors import NexusNotifyError
from nexusnotify_tools.bench.idle import processor_s


@dataclass(frozen=True)
class Usage:
    processor_s: float
    peak_bytes: int


class Meter:
    """Counts processor time from when it is made, and peak memory from each process's start."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._at_start = {pid: _usage(pid).processor_s for pid in pids}

    def each(self) -> list[Usage]:
        now = {pid: _usage(pid) for pid in self._at_start}
        return [Usage(u.processor_s - self._at_start[pid], u.peak_bytes) for pid, u in now.items()]

    def total(self) -> Usage:
        each = self.each()
        return Usage(sum(u.processor_s for u in each), sum(u.peak_bytes for u in each))


def _usage(pid: int) -> Usage:
    try:
        process = psutil.Process(pid)
        return Usage(processor_s(process), _peak_bytes(process))
    except (psutil.NoSuchProcess, FileNotFoundError):
        raise NexusNotifyError(f"process {pid} ended while it was measured") from None


def _peak_bytes(process: psutil.Process) -> int:
    # Only Linux tells another process's peak. Elsewhere this is its present size.
    status = Path(f"/proc/{process.pid}/status").read_text() if psutil.LINUX else ""
    peak = re.search(r"VmHWM:\s*(\d+) kB", status)
    return int(peak[1]) * 1024 if peak else process.memory_info().rss
