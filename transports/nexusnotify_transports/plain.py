"""A TCP link without TLS, which moves a large frame without copying it."""

import asyncio
import functools
import threading
from time import perf_counter

from nexusnotify.limits import KIB, MIB
from nexusnotify.wire.batch import Bytes
from nexusnotify_transports.framing import FramedLink

_LARGE_BYTES = 16 * KIB
_MEAN_PART_BYTES = 2 * KIB  # below this, joining the parts costs less than listing them


class _Scratch(threading.local):
    """What a thread's links read into. Each empties it before another reads."""

    def __init__(self) -> None:
        self.whole = memoryview(bytearray(256 * KIB))
        self.start = self.whole[:KIB]


_scratch = _Scratch()


class PlainLink(FramedLink, asyncio.BufferedProtocol):
    _frame: bytearray | None = None  # a large one, which is read straight into its place
    _after_large = False

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._frame is not None:
            return memoryview(self._frame)[-self._missing_bytes :]
        # One large frame is likely to follow another, so take little more than its length.
        return _scratch.start if self._after_large else _scratch.whole

    def buffer_updated(self, nbytes: int) -> None:
        if self._frame is None:
            self._after_large = False
            self.data_received(_scratch.whole[:nbytes].tobytes())
            if self._missing_bytes >= _LARGE_BYTES and self._open and not self.is_paused:
                self._begin_frame()
            return
        self.received_bytes += nbytes
        self._missing_bytes -= nbytes
        if not self._missing_bytes:
            frame, self._frame, self._after_large = self._frame, None, True
            if self._open and self._handler:
                began = perf_counter()
                self._handler.frame_received(frame)
                self._queue.charge(began)
                if self._queue.is_full:
                    self._pause()

    def _begin_frame(self) -> None:
        _keep_freed_memory()
        start = b"".join(self._partial)
        self._frame, self._partial = bytearray(len(start) + self._missing_bytes), []
        self._frame[: len(start)] = start

    def _transmit(self, parts: list[Bytes], size_bytes: int) -> None:
        # Not with asyncio's own loop: its `writelines` joins them, or forgets to report congestion.
        is_large = size_bytes >= _LARGE_BYTES and size_bytes >= _MEAN_PART_BYTES * len(parts)
        if is_large:
            _keep_freed_memory()
        if is_large and type(self._transport).__module__.startswith("uvloop"):
            self._transport.writelines(parts)
        else:
            self._transport.write(b"".join(parts))


@functools.cache
def _keep_freed_memory() -> None:
    """Once it has freed one large block, glibc stops handing smaller ones back to the system.

    Otherwise every frame is read into new pages, and their faults cost more than the reading.
    """
    bytes(16 * MIB)
