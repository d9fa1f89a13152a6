"""The process behind a `Worker`."""

import asyncio
import pickle
import sys
from contextlib import suppress
from pathlib import Path

from nexusnotify.errors import NexusNotifyError
from nexusnotify_tools.processes import follow_parent
from nexusnotify_tools.running import run
from nexusnotify_tools.tuning import allow_open_files, collect_garbage_rarely


async def _serve(mailbox: Path) -> None:
    loop = asyncio.get_running_loop()
    calls: asyncio.Queue[bytes] = asyncio.Queue()

    def note_call(line: bytes) -> None:
        loop.call_soon_threadsafe(calls.put_nowait, line)

    follow_parent(note_call)
    kind, usual_gc = pickle.loads(mailbox.read_bytes())
    if not usual_gc:
        collect_garbage_rarely()
    held = kind()
    print("done", flush=True)
    while await calls.get():
        method, args, kwargs = pickle.loads(mailbox.read_bytes())
        try:
            mailbox.write_bytes(pickle.dumps(await method(held, *args, **kwargs)))
            print("done", flush=True)
        except NexusNotifyError as error:
            print(repr(error), flush=True)


if __name__ == "__main__":
    allow_open_files()
    with suppress(KeyboardInterrupt, BrokenPipeError):  # either means that the parent has gone
        run(_serve(Path(sys.argv[1])))
