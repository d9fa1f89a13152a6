"""The processor time and memory of other processes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from nexusnotify.errors import NexusNotifyError


@dataclass(frozen=True)
class Usage:
    processor_s: float
    peak_bytes: int


class Meter:
    """Counts processor time from when it is made, and peak memory from each process's start."""

    def __init__(self, pids: Sequence[int]) -> None:
        self._pids = pids
        self._at_start_s = sum(_usage(pid).processor_s for pid in pids)

    def total(self) -> Usage:
        each = [_usage(pid) for pid in self._pids]
        used_s = sum(one.processor_s for one in each) - self._at_start_s
        return Usage(used_s, sum(one.peak_bytes for one in each))


def processor_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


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
