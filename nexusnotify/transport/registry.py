"""Finds transports by URL scheme."""

from collections.abc import Callable, Iterable
from functools import cache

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
    try:
        return _load(scheme.lower())
    except LookupError as error:
        raise InvalidURL(
            f"URL {quoted(url)} has the unknown scheme {quoted(scheme)}; "
            f"the installed transports are: {error.args[0]}"
        ) from None


@cache
def _load(scheme: str) -> Transport:
    # Reading the entry points takes tens of milliseconds, which an embedded node can do without.
    if scheme == "memory":
        return MemoryTransport()
    from importlib.metadata import entry_points

    found = entry_points(group=ENTRY_POINT_GROUP)
    if scheme not in found.names:
        raise LookupError(", ".join(sorted(found.names)))
    transport: Transport = found[scheme].load()()
    return transport


def checked_urls(urls: object, transport_for: Callable[[str], Transport]) -> tuple[str, ...]:
    """One URL or several, or `InvalidURL`."""
    given = list(urls) if isinstance(urls, Iterable) and not isinstance(urls, str) else [urls]
    if len(given) > _MAX_URLS:
        raise InvalidURL(f"there are {len(given):,} URLs; the limit is {_MAX_URLS:,} (a few do)")
    for url in given:
        check_text("URL", url, _MAX_URL_BYTES, InvalidURL)
        transport_for(str(url)).check(str(url))
    return tuple(map(str, given))
