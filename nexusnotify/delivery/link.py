"""A receiver's link as its feeds share it: frames in flight, and the sources that it knows."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from nexusnotify.delivery.pace import Pace
from nexusnotify.delivery.traffic import Traffic
from nexusnotify.errors import ProtocolError
from nexusnotify.limits import KIB
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Bytes

_MAX_IN_FLIGHT = 20_000
# Less than what congests a link, so that catching up leaves room for live rows.
_CATCH_UP_BYTES = 512 * KIB


class Sender(Protocol):
    def acknowledged(self, sent: "Sent") -> None: ...


class Sent(NamedTuple):
    """`behind` gives for each group the position that it stays at until this has arrived."""

    number: int
    sender: Sender
    position: int
    behind: Mapping[bytes, int] | None
    rows: int
    size_bytes: int


class ReceiverLink:
    def __init__(self, channel: Channel, traffic: Traffic) -> None:
        self.channel = channel
        self.traffic = traffic
        self.pace = Pace()
        self.in_flight: deque[Sent] = deque()
        self.frames = self.acknowledged = 0
        self.carried = 0, 0  # the rows and bytes that have been acknowledged since this was reset
        # Those whose end it must be told of. After that, one who is behind may still need it.
        self.known: dict[bytes, None] = {}
        self.ended: list[bytes] = []
        self._catch_up_bytes = self._pages = self._due = self._requested = 0

    @property
    def has_room(self) -> bool:
        return not self.channel.link.congested and len(self.in_flight) < _MAX_IN_FLIGHT

    @property
    def may_catch_up(self) -> bool:
        # A second page is always let out, so that it is made while the first is being read.
        has_credit = self._catch_up_bytes < _CATCH_UP_BYTES or len(self.in_flight) < 2
        # And one even on a full link, or live rows could keep a newcomer out for ever.
        return ((has_credit and self.has_room) or not self._pages) and self.channel.open

    def send(self, frame: m.Frame, bodies: Sequence[Bytes] = ()) -> None:
        self.frames += 1
        self.channel.send_frame(frame, bodies)

    def await_ack(
        self,
        sender: Sender,
        position: int,
        behind: Mapping[bytes, int] | None,
        rows: int = 0,
        size_bytes: int = 0,
    ) -> None:
        """For the frame that was sent last."""
        self.in_flight.append(Sent(self.frames, sender, position, behind, rows, size_bytes))
        if behind is not None:
            self._catch_up_bytes += size_bytes
            self._pages += 1

    def acknowledge(self, frames: int) -> None:
        if frames > self.frames:
            raise ProtocolError(f"frame {frames} was acknowledged, but never sent")
        self.acknowledged, in_flight = frames, self.in_flight
        while in_flight and in_flight[0].number <= frames:
            sent = in_flight.popleft()
            self.pace.took(sent.rows, sent.size_bytes)
            self.carried = self.carried[0] + sent.rows, self.carried[1] + sent.size_bytes
            if sent.behind is not None:
                self._catch_up_bytes -= sent.size_bytes
                self._pages -= 1
            sent.sender.acknowledged(sent)
        if not in_flight:
            self.pace.recover()

    def request_ack(self) -> None:
        if self.in_flight and self._requested < self.in_flight[-1].number:
            self._requested = self.frames
            self.channel.send(m.RequestAck())

    def review(self, after_s: float) -> None:
        if self.acknowledged >= self._due:
            self.pace.recover()
            self._due = self.in_flight[-1].number if self.in_flight else 0
        else:
            self.pace.review(after_s)
            self.request_ack()  # or a short hold would be lost merely because that was put off
