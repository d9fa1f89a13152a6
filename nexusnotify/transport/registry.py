"""Finds transports by URL scheme."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from nexusnotify.errors import InvalidURL
from nexusnotify.limits import check_text, quoted
from nexusnotify.transport.base import Transport
from nexusnotify.transport.memory import MemoryTransport

ENTRY_POINT_GROUP = "nexusnotify.transports"
_MAX_URL_BYTES = 512
_MAX_URLS = 1000


def installed_transport(url: str) -> Transport:
    scheme, separator, _ = url.partition("://")
    if not separator:
        raise InvalidURL(f"URL {quoted(url)} has no scheme; write it like tcp://127.0.0.1:8100")
    transport = _load(scheme.lower())
    if transport is None:
        raise InvalidURL(
            f"URL {quoted(url)} has the unknown scheme {quoted(scheme)}; "
            f"the installed transports are: {', '.join(sorted(_entry_points().names))}"
        )
    return transport


@cache
def _load(scheme: str) -> Transport | None:
    if scheme == "memory":
        return MemoryTransport()
    found = _entry_points()
    if scheme not in found.names:
        return None
    try:
        transport: Transport = found[scheme].load()()
    except Exception as error:
        raise InvalidURL(
            f"the transport for {scheme}:// cannot be loaded from {found[scheme].value}: "
            f"{error!r} (install its package again)"
        ) from error
    return transport


def _entry_points() -> Any:
    # This takes tens of milliseconds, which an embedded node can do without.
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def checked_urls(urls: object, transport_for: Callable[[str], Transport]) -> tuple[str, ...]:
    """One URL or several, or `InvalidURL`."""
    given = list(urls) if isinstance(urls, Iterable) and not isinstance(urls, str) else [urls]
    if len(given) > _MAX_URLS:
        raise InvalidURL(f"there are {len(given):,} URLs; the limit is {_MAX_URLS:,} (a few do)")
    for url in given:
        check_text("URL", url, _MAX_URL_BYTES, InvalidURL)
        transport_for(str(url)).check(str(url))
    return tuple(map(str, given))
