"""What a transport implements.

Register a `Transport` subclass in the entry-point group `nexusnotify.transports`, under its URL
scheme, and nodes and clients will find it.
"""

from nexusnotify.transport.base import Link, LinkHandler, Listener, Tls, Transport, Trust

__all__ = ["Link", "LinkHandler", "Listener", "Tls", "Transport", "Trust"]
