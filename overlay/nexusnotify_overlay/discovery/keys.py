"""What discovery needs to tell its own cluster from the others on a network."""

from typing import Protocol

NAME_BYTES = 16
MAX_SIGNATURE_BYTES = 64


class Key(Protocol):
    """One for each cluster name and secret."""

    @property
    def name(self) -> bytes:
        """Sixteen opaque bytes. What is sent under another name is ignored."""

    def sign(self, data: bytes) -> bytes:
        """At most 64 bytes, and none without a secret. Only nodes call it."""

    def verify(self, data: bytes, signature: bytes) -> bool: ...
