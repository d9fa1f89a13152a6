"""Which of a node's URLs are worth dialling from here, and in what order."""

from collections.abc import Sequence
from ipaddress import ip_address
from urllib.parse import urlsplit

from nexusnotify_overlay.discovery.interfaces import Address, Interface, Origin, is_on_link, is_own
from nexusnotify_overlay.ports import MAX_URLS, Contact

_PROVEN, _ON_LINK, _NAMED, _ROUTED, _OURS = range(5)


def address_in(url: str) -> Address | None:
    """None for a host name, or a malformed URL."""
    try:
        host = urlsplit(url).hostname or ""
        return ip_address("127.0.0.1" if host == "localhost" else host.partition("%")[0])
    except ValueError:
        return None


def port_in(url: str) -> int | None:
    try:
        return urlsplit(url).port
    except ValueError:
        return None


def as_seen_from_here(node: Contact, origin: Origin, interfaces: Sequence[Interface]) -> Contact:
    """The node that was heard from `origin`, with the likeliest URL first. It may have none."""
    # Each link has its own link-local addresses, so ours may be a neighbour's too.
    if is_own(origin.address, interfaces) and not origin.address.is_link_local:
        return Contact(node.id, tuple(sorted(node.urls, key=lambda url: not _is_loopback(url))))

    def rank(url: str) -> int:
        address = address_in(url)
        if address is None:
            return _NAMED
        if address == origin.address:
            return _PROVEN
        if is_own(address, interfaces):
            return _OURS  # a container bridge that both hosts have, or else a port mapping
        return _ON_LINK if is_on_link(address, interfaces) else _ROUTED

    urls = sorted((url for url in node.urls if not _is_parochial(url)), key=rank)
    if not urls or rank(urls[0]) > _ON_LINK:
        urls += _link_local(node.urls, origin, interfaces)
    return Contact(node.id, tuple(urls[:MAX_URLS]))


def offered_to(node: Contact, origin: Origin, interfaces: Sequence[Interface]) -> Contact:
    """Ourselves, with the URLs on the asker's link first, in case not all fit in the answer."""
    shared = [interface for interface in interfaces if interface.reaches(origin.address)]

    def is_elsewhere(url: str) -> bool:
        address = address_in(url)
        return address is None or not is_on_link(address, shared)

    return Contact(node.id, tuple(sorted(node.urls, key=is_elsewhere)))


def _is_loopback(url: str) -> bool:
    address = address_in(url)
    return address is not None and address.is_loopback


def _is_parochial(url: str) -> bool:
    """Whether it means something only on the node's own host."""
    address = address_in(url)
    return address is not None and (
        address.is_loopback
        or address.is_unspecified
        or (address.version == 6 and address.is_link_local)
    )


def _link_local(urls: Sequence[str], origin: Origin, interfaces: Sequence[Interface]) -> list[str]:
    """The sender's link-local address with our zone, on the ports where it listens on IPv6."""
    zone = next((one.zone for one in interfaces if one.index == origin.index), "")
    if not zone or origin.address.version == 4 or not origin.address.is_link_local:
        return []
    made = [
        urlsplit(url)._replace(netloc=f"[{origin.address}%{zone}]:{port}").geturl()
        for url in urls
        if (address := address_in(url)) and address.version == 6 and (port := port_in(url))
    ]
    return list(dict.fromkeys(made))
