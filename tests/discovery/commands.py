"""The real `nexusnotify` command, on the lab's hosts."""

import asyncio
import os
import sys
from pathlib import Path

from nexusnotify.client.inspection import node_status
from nexusnotify.errors import NodeUnreachable
from nexusnotify.security.authority import new_secret
from tests.discovery.lab import Host, cleanup
from tests.support import until

COMMAND = str(Path(sys.executable).with_name("nexusnotify"))


async def start(host: Host, *arguments: str, **variables: str) -> asyncio.subprocess.Process:
    """Standard output is piped, and for `sub` standard error too."""
    process = await asyncio.create_subprocess_exec(
        *(*host.prefix, COMMAND, *arguments),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE if arguments[0] == "sub" else None,
        env=os.environ | {f"NEXUSNOTIFY_{name.upper()}": text for name, text in variables.items()},
    )
    cleanup.push_async_callback(kill, process)
    return process


async def kill(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        process.kill()
    await process.communicate()


async def output(process: asyncio.subprocess.Process) -> str:
    printed, complaints = await process.communicate()
    assert process.returncode == 0, complaints
    return printed.decode().strip()


def use_a_secret() -> str:
    """For everything that the test starts from now on."""
    secret = os.environ["NEXUSNOTIFY_SECRET"] = new_secret()
    return secret


async def reached(host: Host, *given, **credentials):
    """The status of the node that a client on this host reaches, if any."""
    try:
        return await host.call(node_status(*given, **credentials))
    except NodeUnreachable:
        return None


class Node:
    def __init__(self, host: Host, process: asyncio.subprocess.Process, urls, secret) -> None:
        self.host, self.process, self.urls, self._secret = host, process, urls, secret

    async def status(self):
        own = next((url for url in self.urls if "127.0.0.1" in url), "tcp://127.0.0.1:8100")
        # On a busy machine, a node that has just started may be too slow to answer.
        return await until(lambda: reached(self.host, own, secret=self._secret), 40)

    async def peers(self) -> set[str]:
        return {peer["id"] for peer in (await self.status())["peers"]}


async def node(host: Host, *flags: str, **variables: str) -> Node:
    process = await start(host, "node", *flags, **variables)
    ready, *urls = (await process.stdout.readline()).decode().split()
    assert ready == "ready"
    return Node(host, process, urls, variables.get("secret"))


async def one_cluster(nodes: list[Node], within_s: float = 40) -> None:
    """Wait until each node's peers are the others, all of them and no more."""
    ids = [(await one.status())["id"] for one in nodes]
    for one, own in zip(nodes, ids, strict=True):

        async def knows_the_rest(one=one, own=own):
            return await one.peers() == set(ids) - {own}

        await until(knows_the_rest, within_s)


async def subscriber(host: Host, *flags: str) -> asyncio.subprocess.Process:
    process = await start(host, "sub", "greeting", "--timeout=60", *flags)
    assert (line := await process.stderr.readline()) == b"subscribed\n", line
    return process


async def publish(host: Host, text: str, *flags: str) -> None:
    await output(await start(host, "pub", "greeting", text, *flags))


async def greeting_crosses(sender: Host, receiver: Host) -> None:
    """With a `pub` and a `sub` that are given no address."""
    listening = await subscriber(receiver, "--count=1")
    await publish(sender, "hello")
    assert "hello" in await output(listening)
