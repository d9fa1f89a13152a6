"""Checkpoints of a plain subscription, an observer and a query, from which a receiver goes on.

An input is the file itself, or its members in msgpack, with what is in base64 decoded. Those
are given the right checksums.
"""

import asyncio
import base64
import json
import tempfile
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import msgpack

from nexusnotify.errors import InvalidCursor, NexusNotifyError
from nexusnotify.processing.keeper import _SUMMED, _checksum
from nexusnotify.spatial import AnyOf, Crossing, Proximity, Zones
from nexusnotify.wire.jsonform import notification_to_json
from tests.fuzz.mutation import UNREADABLE, unpack
from tests.fuzz.samples import LINE, SQUARE, publish_some
from tests.fuzz.sandbox import with_node
from tests.fuzz.targets.names import opened, sealed

_IN_BASE64 = ("unread", "held", "doubted", "windows")
_SQL = 'SELECT key, avg(speed), last(route), count(*) FROM "bus/*" GROUP BY key, '


def _plain(receiver, **options):
    return receiver.subscribe("bus/*", **options)


def _observer(receiver, **options):
    detector = AnyOf(Zones({"yard": SQUARE}), Crossing({"gate": LINE}), Proximity(500_000))
    return receiver.observe("bus/*", detector, lateness=30, **options)


def _query(window, receiver, **options):
    return receiver.query(_SQL + window, **options)


def _go_on(subscribe, content):
    """Return the file as it is left, or None if it was refused."""

    async def scene(cluster, node):
        source, receiver = cluster.source(node), cluster.receiver(node)
        try:
            subscription = await subscribe(receiver, checkpoint=path)
        except InvalidCursor:
            return False
        await publish_some(source, 0 if content is None else 100)
        await asyncio.sleep(1)
        # State that was given a false checksum may load, and then stop the subscription.
        with suppress(TimeoutError if subscribe is _plain else NexusNotifyError):
            for one in await subscription.receive_many(100 if content else 1, timeout=1):
                notification_to_json(one)
        with suppress(NexusNotifyError):
            await subscription.unsubscribe()
        return True

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checkpoint")
        if content is not None:
            path.write_bytes(content)
        return path.read_bytes() if with_node(scene) else None


def _decoded(value, name=""):
    if isinstance(value, dict):
        return {member: _decoded(one, member) for member, one in value.items()}
    if isinstance(value, list):
        return [_decoded(one, name) for one in value]
    if name == "cursor":
        return opened(value)
    return base64.b64decode(value) if name in _IN_BASE64 and type(value) is str else value


def _file_of(data):
    dumps = partial(json.dumps, default=lambda raw: base64.b64encode(raw).decode())
    try:
        members = unpack(data)
        members["cursor"] = sealed(members["cursor"])
        if "checksum" in members:
            summed = (dumps(members.get(name)) for name in _SUMMED)
            members["checksum"] = _checksum(members["cursor"], summed)
        return dumps(members).encode()
    except (*UNREADABLE, LookupError, RecursionError):
        return data


def _check_of(subscribe):
    @cache
    def seeds():
        saved = _go_on(subscribe, None)
        return [saved, msgpack.packb(_decoded(json.loads(saved)))]

    return lambda data: _go_on(subscribe, _file_of(data)) is not None, seeds


_WINDOWS = (
    "HOP(time, INTERVAL 30 SECONDS, INTERVAL 60 SECONDS)",
    "SESSION(time, INTERVAL 30 SECONDS)",
    "COUNT_WINDOW(2)",
)
CHECKS = [*map(_check_of, (_plain, _observer, *(partial(_query, one) for one in _WINDOWS)))]
