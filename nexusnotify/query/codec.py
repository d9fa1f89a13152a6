"""A query's state as msgpack, which must also hold sums that have outgrown 64 bits."""

from typing import Any

import msgpack

_LARGE_INTEGER = 1


def pack(state: Any) -> bytes:
    packed: bytes = msgpack.packb(state, datetime=True, default=_large_integer)
    return packed


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, timestamp=3, ext_hook=lambda _, digits: int(digits))


def check_publishable(values: Any) -> None:
    """Only a sum may have outgrown 64 bits, and its result is then a float."""
    msgpack.packb(values, datetime=True)


def _large_integer(value: int) -> Any:
    return msgpack.ExtType(_LARGE_INTEGER, b"%d" % value)
