"""The URLs of the HTTP transport."""

from urllib.parse import urlsplit

from nexusnotify.errors import InvalidURL
from nexusnotify.limits import quoted


def address(url: str) -> tuple[str, str, int]:
    """The scheme, host and port, or `InvalidURL`."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
        (host or "").encode("idna")
    except ValueError as error:
        problem = str(error)
    else:
        extra = parts.query or parts.fragment or "@" in parts.netloc
        if parts.path.rstrip("/") not in ("", "/soap"):
            problem = "its path must be /soap"
        elif not host or not host.isprintable() or " " in host or extra:
            problem = "it needs a host and a port, and nothing more"
        else:
            usual = 443 if parts.scheme == "https" else 80
            return parts.scheme, host, usual if port is None else port
    raise InvalidURL(
        f"URL {quoted(url)} is malformed: {problem}; write it like http://127.0.0.1:8180/soap"
    )
