"""This host's network interfaces, and where a datagram came from."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv6Address,
    IPv6Interface,
    ip_address,
    ip_interface,
)
from typing import Any

Address = IPv4Address | IPv6Address

# Each costs up to three sockets, and a container host may have hundreds.
MAX_INTERFACES = 64


@dataclass(frozen=True)
class Interface:
    """A way onto a link: an adapter's address in one IPv4 subnet, or all of its IPv6 addresses."""

    zone: str  # as written after the % of a link-local address
    index: int
    addresses: tuple[IPv4Interface | IPv6Interface, ...]

    @property
    def address(self) -> Address:
        return self.addresses[0].ip

    def reaches(self, address: Address) -> bool:
        """Whether the address is in one of this interface's subnets."""
        return any(address in own.network for own in self.addresses)


LOOPBACK = Interface("", 0, (IPv4Interface("127.0.0.1/8"),))


@dataclass(frozen=True)
class Origin:
    address: Address
    port: int
    index: int = 0  # of the interface that it came in on, if that is known

    @classmethod
    def of(cls, sender: tuple[Any, ...]) -> "Origin":
        address = ip_address(sender[0].partition("%")[0])
        if isinstance(address, IPv6Address) and address.ipv4_mapped:
            return cls(address.ipv4_mapped, sender[1])
        return cls(address, sender[1], sender[3] if len(sender) > 3 else 0)

    @property
    def socket_address(self) -> tuple[Any, ...]:
        scope = (0, self.index) if self.address.version == 6 else ()
        return (str(self.address), self.port, *scope)


def is_own(address: Address, interfaces: Sequence[Interface]) -> bool:
    return address.is_loopback or any(
        address == own.ip for interface in interfaces for own in interface.addresses
    )


def is_on_link(address: Address, interfaces: Sequence[Interface]) -> bool:
    return any(interface.reaches(address) for interface in interfaces)


def scan() -> list[Interface]:
    """Loopback, then IPv4, then IPv6. Some of them may be down."""
    import ifaddr

    try:
        adapters = list(ifaddr.get_adapters())
    except (OSError, ValueError):
        return [LOOPBACK]
    found = []
    for adapter in adapters:
        index = adapter.index or 0
        zone = str(index) if sys.platform == "win32" else adapter.name
        own = [
            ip_interface((ip.ip if isinstance(ip.ip, str) else ip.ip[0], ip.network_prefix))
            for ip in adapter.ips
        ]
        if any(one.ip.is_loopback for one in own):
            continue
        subnets = {one.network: one for one in reversed(own) if one.version == 4}
        found += [Interface(zone, index, (one,)) for one in subnets.values()]
        # Link-local first, since it outlives the others.
        if six := [one for one in own if one.version == 6]:
            six.sort(key=lambda one: (not one.ip.is_link_local, one.ip.packed))
            found.append(Interface(zone, index, tuple(six)))
    return [LOOPBACK, *sorted(found, key=lambda one: one.address.version)][:MAX_INTERFACES]
