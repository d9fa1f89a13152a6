"""Whose nodes a dialler with no secret will use, so that strangers do not meet by accident.

An owner is a user on a host. It is a node's own word, and so no defence against a liar.
"""

import functools
import hashlib
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nexusnotify.wire.hello import MAX_OWNERS, Accepted

_PART_BYTES = 8
_MAX_GIVEN_URLS = 4096


def own_user() -> bytes:
    """It needs no home, variable or terminal, which cron and services may lack."""
    return _digest(str(os.geteuid()) if hasattr(os, "geteuid") else os.getlogin())


def own_owner() -> bytes:
    """The user, and then the host. It is not kept, since a laptop's name changes as it roams."""
    network = ""
    with suppress(OSError):  # on Linux, each network namespace has a loopback of its own
        network = str(Path("/proc/thread-self/ns/net").readlink())
    return own_user() + _digest(f"{socket.gethostname()}/{_machine_id()}/{network}")


def objection(accepted: Accepted | None) -> str:
    """Why a node of this process is not one that the dialler accepts, or nothing."""
    if accepted is None:
        return ""
    owner = own_owner()
    if owner in accepted.owners or owner[:_PART_BYTES] == accepted.user:
        return ""
    if accepted.user:
        return "another user's node has taken that address over (to use it, restart this program)"
    return (
        "that node belongs to another user or host, and without a secret it is not used unasked "
        "(start your own, or give its URL with --node or NEXUSNOTIFY_NODE)"
    )


class Owners:
    """Those that one dialler knows: behind the URLs that it was given, and in their clusters."""

    def __init__(self) -> None:
        self._known: dict[bytes, None] = {}
        self._users: dict[str, bytes] = {}

    @property
    def known(self) -> tuple[bytes, ...]:
        return own_owner(), *self._known

    def add(self, owners: Iterable[bytes]) -> None:
        for owner in filter(None, owners):  # a node with a secret names none
            self._known.pop(owner, None)
            self._known[owner] = None
            if len(self._known) >= MAX_OWNERS:
                del self._known[next(iter(self._known))]

    def met(self, given_url: str, owner: bytes) -> None:
        if owner and len(self._users) < _MAX_GIVEN_URLS:
            self._users.setdefault(given_url, owner[:_PART_BYTES])
        self.add([owner])

    def accepted_at(self, url: str, *, is_given: bool) -> Accepted | None:
        """A given URL leads to anyone at first, and then to the same user.

        The host may change there, as it does when a container is replaced.
        """
        if not is_given:
            return Accepted(self.known)
        return Accepted(self.known, self._users[url]) if url in self._users else None


@functools.cache
def _machine_id() -> str:
    """Many hosts have one name, such as `raspberrypi`."""
    with suppress(OSError):
        return Path("/etc/machine-id").read_text("ascii", "replace")
    return ""


def _digest(text: str) -> bytes:
    data = f"nexusnotify owner {text}".encode(errors="replace")
    return hashlib.sha256(data).digest()[:_PART_BYTES]
