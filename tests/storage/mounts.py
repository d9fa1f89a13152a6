"""Runs a node on a file system of its own. test_real_disks.py starts this in private namespaces."""

import asyncio
import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from nexusnotify import NotificationNode, NotificationReceiver, NotificationSource, StorageError
from nexusnotify.limits import KIB, MIB
from tests.storage.disks import history, latest

SOURCES = 3
PATIENCE_S = 60


@contextmanager
def mounted(what, where, *options):
    where.mkdir(exist_ok=True)
    subprocess.run(["mount", *options, what, where], check=True)
    try:
        yield where
    finally:
        subprocess.run(["umount", where], check=True)


def new_image(root):
    image = root / "image"
    image.touch()
    os.truncate(image, 256 * MIB)
    subprocess.run(["mkfs.ext4", "-q", "-E", "lazy_itable_init=0", image], check=True)
    return image


async def check(node, confirmed):
    """Each event has the numbers from 0 on, with none left out or repeated."""
    async with NotificationReceiver(node) as receiver:
        data, gaps = await history(receiver, "*")
        values = await latest(receiver, "*")
    assert gaps == []
    found = {}
    for key, number, _ in data:
        found.setdefault(key, []).append(number)
    assert all(numbers == list(range(len(numbers))) for numbers in found.values())
    assert {key: value[1] + 1 for key, value in values.items()} == {
        key: len(numbers) for key, numbers in found.items()
    }
    lost = {key: count for key, count in confirmed.items() if len(found.get(key, ())) < count}
    assert not lost


async def load(node, key, reports):
    rng, numbers = random.Random(key), itertools.count()
    async with NotificationSource(node) as source:
        while True:
            for number in itertools.islice(numbers, rng.choice((1, 3, 20))):
                await source.publish("a", [key, number, bytes(rng.choice((0, 50, 900)))], key=key)
            await source.flush()
            reports.send((key, number + 1))


async def live(folder, cut, confirmed, reports):
    """The sources die with the node, so nothing that it has lost can be sent again."""
    async with NotificationNode(data_dir=folder, compute=False) as node:
        await check(node, confirmed)
        if reports:
            await asyncio.gather(*(load(node, f"{cut}.{n}", reports) for n in range(SOURCES)))


def power_cuts(root, count):
    """What is in the image while it is still mounted is what a power cut would leave."""
    image, copy, confirmed, rng = new_image(root), root / "copy", {}, random.Random(0)
    forks = multiprocessing.get_context("fork")

    def start(*arguments):
        child = forks.Process(target=lambda: asyncio.run(live(*arguments)), daemon=True)
        child.start()
        return child

    for cut in range(count):
        with mounted(image, root / "disk", "-o", "loop,commit=600") as disk:
            heard, reports = forks.Pipe(duplex=False)
            child = start(disk / "data", cut, confirmed, reports)
            reports.close()
            try:
                assert heard.poll(PATIENCE_S)
                confirmed.update([heard.recv()])
                time.sleep(rng.uniform(0, 0.15))
                os.kill(child.pid, signal.SIGSTOP)
                os.waitpid(child.pid, os.WUNTRACED)
                (disk / "unsynced").write_text("this must be lost, or the cut proves nothing")
                subprocess.run(["cp", "--sparse=always", image, copy], check=True)
            finally:
                child.kill()
                child.join()
            with pytest.raises(EOFError):
                confirmed.update(iter(heard.recv, None))
        copy.replace(image)
    with mounted(image, root / "disk", "-o", "loop") as disk:
        assert not (disk / "unsynced").exists()
        child = start(disk / "data", count, confirmed, None)
        child.join(PATIENCE_S)
        assert child.exitcode == 0
    print(f"{count} cuts, {sum(confirmed.values()):,} confirmed, none lost")


async def fill_up(disk):
    folder, ballast, sent = disk / "data", disk / "ballast", 0
    ballast.write_bytes(bytes(MIB + 700 * KIB))

    async def publish(source):
        nonlocal sent
        await source.publish("a", ["k", sent, bytes(10 * KIB)], key="k")
        sent += 1
        await source.flush()

    async def publish_too_much(source):
        for _ in range(100):
            await publish(source)

    async with NotificationNode(data_dir=folder) as node, NotificationSource(node) as source:
        with pytest.raises(StorageError, match=f"{folder}: No space left"):
            await publish_too_much(source)
        assert sent > 10
        async with NotificationReceiver(node) as receiver:
            assert len((await history(receiver, "a"))[0]) >= sent - 1
        ballast.unlink()
        async with asyncio.timeout(PATIENCE_S):
            while True:
                try:
                    await publish(source)
                    break
                except StorageError:
                    await asyncio.sleep(0.05)
    async with NotificationNode(data_dir=folder) as node:
        await check(node, {"k": sent})


def full_disk(root):
    with mounted("tmpfs", root / "disk", "-t", "tmpfs", "-o", "size=2m") as disk:
        asyncio.run(fill_up(disk))


def can_mount(root):
    with mounted(new_image(root), root / "disk", "-o", "loop"):
        pass


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *map(int, sys.argv[3:]))
