"""`python -m tests.surface.record` writes the samples that are missing, and changes none.

A format's next version gets a sample of its own, beside those of the earlier ones.
"""

import asyncio
import pickle
import tempfile
from functools import partial
from pathlib import Path

from nexusnotify.log.cursor import to_text
from tests.support import drain, virtual
from tests.surface import stored


async def pickled(_) -> bytes:
    return pickle.dumps([stored.NOTIFICATION, stored.GAP], 4)


async def cursor(_) -> bytes:
    return f"{to_text(stored.CURSOR, 0.0)}\n".encode()


async def observer(name: str, cluster) -> bytes:
    node, detector = await cluster.node(), stored.DETECTORS[name]()
    with tempfile.TemporaryDirectory() as folder:
        path, source = Path(folder, "state"), cluster.source(node, name="walker")
        async with await cluster.receiver(node).observe("floor", detector, checkpoint=path) as seen:
            await stored.walk(source, stored.BEFORE)
            await asyncio.sleep(0.9)
            await drain(seen, 0.01)
        return path.read_bytes()


MAKERS = {
    "cursor-2.txt": cursor,
    "notification-1.pickle": pickled,
    **{f"observer-2.{name}.checkpoint": partial(observer, name) for name in stored.DETECTORS},
}


@virtual
async def write(cluster, name: str) -> None:
    (stored.SAMPLES / name).write_bytes(await MAKERS[name](cluster))


if __name__ == "__main__":
    for name in MAKERS:
        if not (stored.SAMPLES / name).exists():
            write(name=name)
            print(name)
