"""A packet capture and a multicast router, on raw sockets in the lab's namespaces."""

import asyncio
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass

from nexusnotify_overlay.discovery.sockets import PORT
from tests.discovery.lab import Host, cleanup, switch

_ALL, _IP = 0x0003, 14  # every protocol; where the IP header starts in a frame


@dataclass(frozen=True)
class Packet:
    source: str
    ttl: int
    port: int
    payload: bytes

    @property
    def kind(self) -> int | None:
        return self.payload[5] if self.payload.startswith(b"NXND") else None


def _udp(frame: bytes) -> Packet | None:
    if frame[12:15] != b"\x08\x00\x45" or frame[_IP + 9] != socket.IPPROTO_UDP:
        return None
    source = socket.inet_ntoa(frame[_IP + 12 : _IP + 16])
    return Packet(source, frame[_IP + 8], int.from_bytes(frame[36:38]), frame[42:])


async def _tap(host: Host, device: str, seen: Callable[[bytes, bool], None]) -> socket.socket:
    """`seen` gets each frame, and whether it is leaving."""

    def attach() -> socket.socket:
        raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        raw.bind((device, _ALL))

        def read() -> None:
            frame, (_, _, direction, *_) = raw.recvfrom(65536)
            seen(frame, direction == socket.PACKET_OUTGOING)

        asyncio.get_running_loop().add_reader(raw, read)
        return raw

    def detach() -> None:
        asyncio.get_running_loop().remove_reader(raw)
        raw.close()

    raw = await host.do(attach)
    cleanup.push_async_callback(host.do, detach)
    return raw


async def capture(host: Host, device: str = "eth0") -> list[Packet]:
    """A growing list of the IPv4 UDP packets that pass in either direction."""
    packets: list[Packet] = []

    def seen(frame: bytes, leaving: bool) -> None:
        if (packet := _udp(frame)) and not (leaving and device == "lo"):
            packets.append(packet)

    await _tap(host, device, seen)
    return packets


async def routed(count: int) -> list[Host]:
    """A host at 10.N.0.1 on each of `count` subnets, with a router between each and the next."""
    hosts = [Host(f"h{n}").plug(switch(f"net{n}"), f"10.{n}.0.1/24") for n in range(1, count + 1)]
    for n in range(1, count):
        router = Host(f"r{n}").plug(f"net{n}", f"10.{n}.0.254/24")
        router.plug(f"net{n + 1}", f"10.{n + 1}.0.253/24", device="eth1")
        router.run(
            "echo 1 > /proc/sys/net/ipv4/ip_forward",
            *(f"ip route add 10.{m}.0.0/24 via 10.{n}.0.253" for m in range(1, n)),
            f"ip route add default via 10.{n + 1}.0.254",
        )
        hosts[n - 1].run(f"ip route add default via 10.{n}.0.254")
        hosts[n].run(*(f"ip route add 10.{m + 1}.0.0/24 via 10.{n + 1}.0.253" for m in range(n)))
        await _route_multicast(router)
    return hosts


async def _route_multicast(router: Host) -> None:
    """Not every kernel can, and nftables may change a TTL only for the real root."""
    ports: dict[str, socket.socket] = {}

    def forward(to: str, frame: bytes, leaving: bool) -> None:
        packet = _udp(frame)
        if leaving or not packet or packet.port != PORT or packet.ttl < 2 or to not in ports:
            return
        copy = bytearray(frame)
        copy[6:12] = ports[to].getsockname()[4]
        copy[_IP + 8] -= 1
        copy[_IP + 10 : _IP + 12] = copy[40:42] = b"\0\0"  # UDP may go without a checksum
        total = sum(struct.unpack_from(">10H", copy, _IP))
        struct.pack_into(">H", copy, _IP + 10, -total % 0xFFFF)
        ports[to].send(copy)

    ports["eth0"] = await _tap(router, "eth0", lambda *seen: forward("eth1", *seen))
    ports["eth1"] = await _tap(router, "eth1", lambda *seen: forward("eth0", *seen))
