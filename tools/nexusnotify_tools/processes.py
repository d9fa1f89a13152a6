"""Starts and stops real node processes on loopback, for demos, benchmarks and fault injection."""

import asyncio
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Self

from nexusnotify.client.inspection import node_status
from nexusnotify.errors import NexusNotifyError, Timeout

_GRACE_S = 5.0


class NodeProcess:
    """One `nexusnotify node`. It ends by itself if this process dies, however that happens."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self.urls: list[str] = []

    @classmethod
    async def start(
        cls,
        *,
        listen: str = "tcp://127.0.0.1:0",
        join: Sequence[str] = (),
        arguments: Sequence[str] = (),
        timeout: float = 30,
    ) -> Self:
        """Return once the node serves. If that fails or is cancelled, no process is left.

        `arguments` are further flags for the command. The node shares our standard error.
        """
        flags = ["--no-discovery", "--listen", listen, *(f"--join={url}" for url in join)]
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __name__, "node", *flags, *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            # The user's own settings must not draw these nodes into a real cluster.
            env={k: v for k, v in os.environ.items() if not k.startswith("NEXUSNOTIFY_")},
            start_new_session=True,  # Ctrl-C is for the parent, which then stops its nodes
        )
        node = cls(process)
        try:
            node.urls = await node._ready(timeout)
        except BaseException:
            await node.kill()
            raise
        return node

    @property
    def url(self) -> str:
        return self.urls[0]

    @property
    def pid(self) -> int:
        return self._process.pid

    async def stop(self) -> int:
        """Ask the node to close, kill it if it takes too long, and return its exit code."""
        with suppress(ProcessLookupError):
            self._process.terminate()
        try:
            async with asyncio.timeout(_GRACE_S):
                return await self._ended()
        except TimeoutError:
            return await self.kill()

    async def kill(self) -> int:
        """End the node as a crash would, and return its exit code."""
        with suppress(ProcessLookupError):
            self._process.kill()
        return await self._ended()

    async def _ready(self, timeout: float) -> list[str]:
        assert self._process.stdout
        try:
            async with asyncio.timeout(timeout):
                words = (await self._process.stdout.readline()).decode().split()
                if words[:1] == ["ready"]:
                    return words[1:]
                code = await self._ended()
        except TimeoutError:
            raise Timeout(f"a node process was not ready within {timeout:g} s") from None
        raise NexusNotifyError(f"a node process ended with exit code {code} before it was ready")

    async def _ended(self) -> int:
        assert self._process.stdin and self._process.stdout
        await self._process.stdout.read()
        code = await self._process.wait()
        self._process.stdin.close()
        return code


@asynccontextmanager
async def local_cluster(
    size: int, *, arguments: Sequence[str] = (), timeout: float = 30
) -> AsyncIterator[list[NodeProcess]]:
    """Run `size` nodes that have formed one cluster.

    On leaving, every node that is then in the list is stopped, so put a restarted one there.
    """
    nodes: list[NodeProcess] = []

    async def add(join: Sequence[str]) -> None:
        nodes.append(await NodeProcess.start(join=join, arguments=arguments, timeout=timeout))

    try:
        await add(())
        # Every start has to end before the clean-up, even if one of them fails.
        starts = (add([nodes[0].url]) for _ in range(size - 1))
        for outcome in await asyncio.gather(*starts, return_exceptions=True):
            if outcome is not None:
                raise outcome
        await _until_joined(nodes, timeout)
        yield nodes
    finally:
        await asyncio.gather(*(node.stop() for node in nodes))


async def _until_joined(nodes: Sequence[NodeProcess], timeout: float) -> None:
    # In a large cluster no node knows all the others, but each knows at least its nearest.
    enough = min(len(nodes) - 1, 5)
    deadline = asyncio.get_running_loop().time() + timeout
    for node in nodes:
        while len((await node_status(node.url))["peers"]) < enough:
            if asyncio.get_running_loop().time() > deadline:
                raise Timeout(f"{len(nodes)} nodes did not form a cluster within {timeout:g} s")
            await asyncio.sleep(0.02)


def _end_with_parent() -> None:
    """In the child. The parent holds the other end of standard input, until it dies."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_S)
    os._exit(1)


if __name__ == "__main__":
    from nexusnotify_tools.cli import main

    threading.Thread(target=_end_with_parent, daemon=True).start()
    main(prog_name="nexusnotify")
