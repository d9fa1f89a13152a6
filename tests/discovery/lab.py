"""Hosts and switches made of network namespaces, so that no multicast reaches a real network."""

import asyncio
import ctypes
import functools
import gc
import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

import pytest

T = TypeVar("T")

PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
_CLONE_NEWNET = 0x40000000
_LIMIT_S = 115

# What a test starts is stopped through this, last first.
cleanup = AsyncExitStack()
_faults: list[object] = []


@functools.cache
def _obstacle() -> str:
    for tool in ("unshare", "ip"):
        if not shutil.which(tool, path=PATH):
            return f"{tool} is not installed"
    trial = "mount -t tmpfs tmpfs /run && ip netns add h && ip link add name p type veth"
    command = ["unshare", "-rnm", "sh", "-c", trial]
    done = subprocess.run(command, env={"PATH": PATH}, capture_output=True, text=True, check=False)
    return f"cannot make network namespaces: {done.stderr.strip()}" if done.returncode else ""


def isolated(test: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Run the test in a process that has only loopback. Its parameters must be plain data."""

    @functools.wraps(test)
    def outside(**parameters: object) -> None:
        if _obstacle():
            pytest.skip(_obstacle())
        ours = {k: v for k, v in os.environ.items() if not k.startswith("NEXUSNOTIFY_")}
        program = "from tests.discovery.lab import main; main()"
        which = [test.__module__, test.__name__, json.dumps(parameters)]
        with subprocess.Popen(
            ["unshare", "-rnm", sys.executable, "-W", "error", "-c", program, *which],
            cwd=Path(__file__).parents[2],
            env=ours | {"PATH": PATH},
            start_new_session=True,
        ) as inside:
            try:
                assert inside.wait(_LIMIT_S) == 0, "it failed in its namespace; see stderr"
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(inside.pid, signal.SIGKILL)

    return outside


def main() -> None:
    if subprocess.check_output(["ip", "link", "show", "up"]):
        sys.exit("this is a real network; start it with unshare -rnm")
    shell("mount -t tmpfs tmpfs /run", "ip link set lo up")
    sys.unraisablehook = _faults.append  # such as a socket that was left open
    module, name, parameters = sys.argv[1:]
    test = getattr(importlib.import_module(module), name).__wrapped__

    async def run() -> None:
        _note_faults(asyncio.get_running_loop())
        async with cleanup, asyncio.timeout(_LIMIT_S - 10):
            await test(**json.loads(parameters))

    asyncio.run(run())
    gc.collect()
    assert not _faults, _faults


def _note_faults(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_exception_handler(lambda _, context: _faults.append(context))


def shell(*commands: str) -> None:
    subprocess.run(["sh", "-ec", "\n".join(commands)], check=True)


def switch(name: str = "lan") -> str:
    shell(f"ip link add name {name} up type bridge mcast_snooping 0")
    return name


class Host:
    """A namespace, with a thread inside it whose loop runs whatever is given to `call`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.prefix = ["ip", "netns", "exec", name]
        shell(f"ip netns add {name}", f"ip -n {name} link set lo up")
        self._loop = asyncio.new_event_loop()
        _note_faults(self._loop)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        cleanup.callback(self._stop)

    def plug(self, into: str, *addresses: str, device: str = "eth0", ipv6: bool = False) -> "Host":
        shell(
            f"ip link add name {self.cable(device)} master {into} up"
            f" type veth peer name {device} netns {self.name}"
        )
        self.run(
            *([] if ipv6 else [f"ip link set {device} addrgenmode none"]),
            *(f"ip address add {address} dev {device}" for address in addresses),
            f"ip link set {device} up",
        )
        return self

    def cable(self, device: str = "eth0") -> str:
        """The switch's end of it."""
        return f"{self.name}-{device}"

    def run(self, *commands: str) -> None:
        subprocess.run([*self.prefix, "sh", "-ec", "\n".join(commands)], check=True)

    async def call(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def do(self, function: Callable[..., T], *arguments: object) -> T:
        async def work() -> T:
            return function(*arguments)

        return await self.call(work())

    def _serve(self) -> None:
        with Path("/run/netns", self.name).open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
        self._loop.run_forever()

    def _stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        _faults.extend(asyncio.all_tasks(self._loop))
        self._loop.close()


def lan(count: int) -> list[Host]:
    """Hosts at 10.77.0.1 and up, on one switch, with no default route."""
    name = switch()
    return [Host(f"h{n}").plug(name, f"10.77.0.{n}/24") for n in range(1, count + 1)]
