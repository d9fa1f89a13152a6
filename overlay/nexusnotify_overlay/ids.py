"""Keys and node ids: 160-bit numbers, whose distance is their XOR."""

import hashlib
from collections.abc import Iterable

from nexusnotify_overlay.ports import ID_BYTES

ID_BITS = ID_BYTES * 8
REPLICAS = 5
# Kademlia's k: the size of a bucket, of a lookup's result and of a node's neighbourhood.
NEIGHBOURS = 20


def key_of(name: str) -> int:
    return int.from_bytes(hashlib.sha1(name.encode(), usedforsecurity=False).digest())


def nearest(key: int, ids: Iterable[int], count: int) -> list[int]:
    """The `count` ids nearest to `key`, nearest first."""
    return sorted(ids, key=key.__xor__)[:count]


def fingerprint(key: int) -> int:
    """What a name adds, by XOR, to the digest of a lease."""
    return key & (2**63 - 1)
