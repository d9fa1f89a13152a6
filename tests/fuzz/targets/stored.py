"""Each kind of file in a node's folder. The node refuses to start, or gives only what it stored."""

import asyncio
import tempfile
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from nexusnotify import (
    Incomplete,
    NotificationNode,
    NotificationReceiver,
    NotificationSource,
    StorageError,
)
from tests.fuzz.sandbox import environment

_VALUES = list(range(5))


async def _fill(folder):
    async with NotificationNode(data_dir=folder, compute=False) as node:
        source = NotificationSource(node)
        for value in _VALUES:
            await source.publish("a", value, key=str(value % 2))
            await source.flush()
        await source.close()


async def _read(folder):
    async with (
        NotificationNode(data_dir=folder, compute=False) as node,
        NotificationReceiver(node) as receiver,
    ):
        found = [one.data async for one in receiver.history("a", on_gap=lambda _: None)]
        assert found == [one for one in _VALUES if one in found]
        with suppress(Incomplete):
            assert all(one.data in _VALUES for one in await receiver.latest("a"))


@cache
def _files():
    with tempfile.TemporaryDirectory() as folder, environment(0).active():
        asyncio.run(_fill(folder))
        return {one.name: one.read_bytes() for one in Path(folder).iterdir()}


def _check(ending, data):
    files = _files()
    with tempfile.TemporaryDirectory() as folder, environment(1).active():
        for name, content in files.items():
            Path(folder, name).write_bytes(data if name.endswith(ending) else content)
        try:
            asyncio.run(_read(folder))
        except StorageError:
            return False
    return True


def _seeds(ending):
    return [content for name, content in _files().items() if name.endswith(ending)]


_ENDINGS = ".log", ".index", "catalog", "cluster", "format.json"
CHECKS = [(partial(_check, one), partial(_seeds, one)) for one in _ENDINGS]
