"""A source with a spool, across restarts, kills and a bad disk."""

import asyncio
import contextlib
import errno
import json
import os
import shutil
import stat
import subprocess
import sys
import threading
import zipfile

import pytest

from nexusnotify import (
    BufferFull,
    InvalidArgument,
    NodeUnreachable,
    NotificationSource,
    Refused,
    StorageError,
    sync,
)
from nexusnotify.folder import LocalFolder
from nexusnotify.limits import MIB
from tests.cli.commands import ENVIRONMENT, finished
from tests.storage.disks import T0, history, latest
from tests.support import Transcript, drain, take, take_data, until
from tests.surface.stored import SAMPLES

KIB = bytes(1000)


@pytest.fixture
def spool(tmp_path):
    return tmp_path / "spool"


async def run(node, spool, values, event="bus/7", **options):
    """One run of a program, which closes its source."""
    async with NotificationSource(getattr(node, "urls", node), spool=spool, **options) as source:
        for value in values:
            await source.publish(event, value)
    return source.id


def program(code, *arguments):
    head = "import asyncio, os, sys\nfrom nexusnotify import NotificationSource, sync\n"
    command = sys.executable, "-c", head + code, *map(str, arguments)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=ENVIRONMENT, text=True, **pipes)


def contents(folder):
    return {one.name: one.read_bytes() for one in folder.iterdir()}


def forget_ended(node):
    """As it does some minutes after their end."""
    sources = node._core.sources
    for source in list(sources.records.values()):
        sources._drop(source)


@pytest.mark.parametrize("has_disk", [False, True])
async def test_runs_with_and_without_a_node_are_one_source(
    cluster, disks, spool, dead_url, caplog, has_disk
):
    node = await (disks.start() if has_disk else cluster.node())
    heard = await Transcript.of(cluster.receiver(node), "bus/*")
    ids = {await run(node, spool, [1, 2]), await run(dead_url, spool, [3, 4])}
    assert f"2 notifications wait in the spool {spool}" in caplog.text
    ids |= {await run(node, spool, []), await run(node, spool, [5])}
    await until(lambda: all(one.is_concluded for one in node._core.sources.records.values()))
    forget_ended(node)
    ids.add(await run(node, spool, [6]))
    await heard.read_to(6)
    assert [(one.seq, one.data) for one in heard.items] == [(n, n) for n in range(1, 7)]
    assert ids == {one.source for one in heard.items}
    if has_disk:
        assert not list(spool.glob("*.log"))
        assert await history(cluster.receiver(node), "bus/*") == ([1, 2, 3, 4, 5, 6], [])


async def test_a_subscriber_that_has_forgotten_it_gets_no_gap(cluster, node, spool):
    heard = await Transcript.of(cluster.receiver(node), "bus/*")
    source = bytes.fromhex(await run(node, spool, [1]))
    await heard.read_to(1)
    inbox = heard.subscription._consumer.inbox
    await until(lambda: inbox.arrived[source].state)  # so it was not sealed
    inbox.drop_place(source)
    forget_ended(node)
    await run(node, spool, [2])
    await heard.read_to(2)
    assert heard.accounted() == heard.seqs == [1, 2]


KILLED = """
source = sync.NotificationSource(sys.argv[1], spool=sys.argv[2])
for n in range(10**7):
    source.publish("bus/7", [int(sys.argv[3]), n])
    if n == 300:
        with __import__("contextlib").suppress(Exception):
            source.flush(0.3)
    if n == 1500:
        print(flush=True)
    if n % 20 == 0:
        __import__("time").sleep(0.001)
"""


async def test_kills_at_any_instant_repeat_nothing_and_leave_no_hole(
    cluster, disks, spool, dead_url
):
    node = await disks.start()
    heard = await Transcript.of(cluster.receiver(node), "bus/*")
    for turn, url in enumerate([node.urls[0], dead_url, node.urls[0]]):
        with program(KILLED, url, spool, turn) as process:
            assert await asyncio.to_thread(process.stdout.readline) == "\n"
            process.kill()
    await disks.restart()
    await run(node, spool, [[3, 0]])
    while not heard.items or getattr(heard.items[-1], "data", None) != [3, 0]:
        heard.items += await heard.subscription.receive_many(timeout=10)
    assert not heard.gaps
    assert heard.seqs == list(range(1, len(heard.items) + 1))
    data = [one.data for one in heard.items]
    counts = [sum(one[0] == turn for one in data) for turn in range(4)]
    assert data == [[turn, n] for turn, count in enumerate(counts) for n in range(count)]
    assert min(counts[:3]) > 300
    assert await history(cluster.receiver(node), "bus/*") == (data, [])


async def test_nothing_is_sent_before_it_is_synced(cluster, node, spool, monkeypatch):
    rows, source = await cluster.receiver(node).subscribe("a"), cluster.source(node, spool=spool)
    await source.publish("a", 1)
    await source.flush()
    may_sync, real = threading.Event(), LocalFolder.sync
    monkeypatch.setattr(LocalFolder, "sync", lambda *given: may_sync.wait(10) and real(*given))
    await source.publish("a", 2)
    assert [one.data for one in await drain(rows, 0.2)] == [1]
    may_sync.set()
    assert await take_data(rows, 1) == [2]


async def test_a_power_cut_loses_only_what_no_node_has_had(cluster, disks, spool, monkeypatch):
    node, cut = await disks.start(), spool.with_name("after")
    heard = await Transcript.of(cluster.receiver(node), "bus/*")
    source = cluster.source(node, spool=spool)
    await source.publish("bus/7", "synced")
    await source.flush()
    [segment] = spool.glob("*.log")
    synced_bytes, is_cut, real = segment.stat().st_size, threading.Event(), LocalFolder.sync

    def lose_power(folder, name):
        if folder.path != str(spool):
            return real(folder, name)
        if name == segment.name and not is_cut.is_set():
            shutil.copytree(spool, cut)
            os.truncate(cut / name, synced_bytes + 50)
            is_cut.set()
        raise OSError(errno.EIO, "no power")

    monkeypatch.setattr(LocalFolder, "sync", lose_power)
    await source.publish("bus/7", "torn")
    await until(is_cut.is_set)
    await source._publisher.connection.close()
    assert await run(node, cut, ["next"]) == source.id
    await heard.read_to(2)
    assert [one.data for one in heard.items] == ["synced", "next"]


async def test_a_reader_finishes_the_old_journal_before_the_new(cluster, disks, spool):
    first, second = await disks.start("a"), await disks.start("b")
    await run(first, spool, [KIB] * 3000)
    await run(second, spool, [1, 2])
    heard = await Transcript.of(cluster.receiver(second), "bus/*", start="retained")
    await heard.read_to(3002)
    assert (heard.seqs, heard.gaps) == (list(range(1, 3003)), [])


async def test_what_it_has_advertised_is_kept(cluster, spool, dead_url):
    async with NotificationSource(dead_url, spool=spool) as source:
        await source.advertise("cart", crs="floor", units={"speed": "km/h"})
        await source.advertise("private", local=True)
        await source.advertise("dropped")
        await source.unadvertise("dropped")
        await source.publish("private", 1)
        await source.publish("plain", 2, key="k")
    here, there = await cluster.nodes(2)
    far = await cluster.receiver(there).subscribe("**", units={"speed": "m/s"})
    near = await cluster.receiver(here).subscribe("private")
    async with NotificationSource(here.urls, spool=spool) as source:
        await source.publish("private", 3)
        await source.publish("cart", {"speed": 36}, location=(500, 500))
        assert set(source._events) == {"cart", "private", "plain"}
    plain, cart = await take(far, 2)
    assert (plain.data, cart.crs, cart.data) == (2, "floor", {"speed": pytest.approx(10)})
    assert await take_data(near, 2) == [1, 3]
    assert await latest(cluster.receiver(here), "plain") == {"k": 2}


async def test_flush_still_needs_a_node(spool, dead_url):
    async with NotificationSource(dead_url, spool=spool, connect_timeout=0.1) as source:
        await source.publish("a")
        with pytest.raises(NodeUnreachable):
            await source.flush()


async def test_a_backlog_larger_than_the_buffer_is_sent_when_a_node_comes(disks, cluster, spool):
    node = await disks.start()
    await node.close()
    source = cluster.source(node, spool=spool, buffer_bytes=100_000, spool_bytes=16 * MIB)
    for number in range(5000):
        await source.publish("bus/7", [number, KIB], timeout=10)
    await source.publish("bus/7", [5000, bytes(900_000)])
    assert source._publisher.sending.log.size_bytes <= 100_000
    node = await disks.start()
    await source.flush()
    data, gaps = await history(cluster.receiver(node), "bus/*")
    assert ([one[0] for one in data], gaps) == (list(range(5001)), [])
    await until(lambda: len(list(spool.glob("*.log"))) <= 1)


async def test_a_full_spool_makes_publish_wait(spool, dead_url):
    async with NotificationSource(dead_url, spool=spool, spool_bytes=MIB) as source:
        with pytest.raises(BufferFull, match=r"spool of 1 MiB stayed full.*there is no node"):
            for _ in range(2000):
                await source.publish("a", KIB, timeout=0.5)
    assert MIB // 2 < sum(map(len, contents(spool).values())) <= MIB


async def test_a_full_spool_may_drop_the_oldest_as_a_gap(cluster, node, spool, dead_url):
    heard = await Transcript.of(cluster.receiver(node), "bus/*")
    other = await Transcript.of(cluster.receiver(node), "door")
    await run(dead_url, spool, [KIB] * 5000, spool_bytes=MIB, when_full="drop_oldest")
    assert sum(map(len, contents(spool).values())) <= MIB
    await run(node, spool, [1], "door")
    await heard.read_to(5000)
    await other.read_to(5001)
    assert heard.accounted() == list(range(1, 5001))
    assert (len(heard.gaps), other.gaps) == (1, [])
    assert len(heard.seqs) > 400


async def test_a_lifetime_runs_on_while_it_is_stopped(cluster, node, spool, dead_url):
    heard = await Transcript.of(cluster.receiver(node), "a")
    async with NotificationSource(dead_url, spool=spool) as source:
        await source.publish("a", 1, lifetime=0.001)
        await source.publish("a", 2, lifetime=60)
    await run(node, spool, [])
    await heard.read_to(2)
    assert (heard.seqs, heard.gaps[0].reason[:7]) == ([2], "expired")


async def test_a_clock_that_was_wrong_hides_nothing(cluster, node, spool, dead_url, monkeypatch):
    rows = await cluster.receiver(node).subscribe("bus/*")
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1.0)
        await run(dead_url, spool, [1])
    await run(node, spool, [])
    assert await take_data(rows, 1) == [1]


async def test_a_torn_tail_is_cut(cluster, node, spool, dead_url):
    heard = await Transcript.of(cluster.receiver(node), "bus/*")
    await run(dead_url, spool, ["whole"])
    [segment] = spool.glob("*.log")
    segment.write_bytes(segment.read_bytes() + segment.read_bytes()[:40])
    await run(node, spool, ["next"])
    await heard.read_to(2)
    assert [one.data for one in heard.items] == ["whole", "next"]


@pytest.mark.parametrize("lost", [1, 2, 3])
@pytest.mark.parametrize("is_removed", [False, True])
async def test_damage_becomes_a_gap(cluster, node, spool, dead_url, caplog, lost, is_removed):
    heard = await Transcript.of(cluster.receiver(node), "bus/*")
    for _ in range(3):
        await run(dead_url, spool, ["value"])
    segment = sorted(spool.glob("*.log"))[lost - 1]
    segment.write_bytes(segment.read_bytes().replace(b"value", b"valve"))
    if is_removed:
        segment.unlink()
    await run(node, spool, ["value"])
    await heard.read_to(4)
    assert heard.accounted() == [1, 2, 3, 4]
    assert [(one.first, one.last) for one in heard.gaps] == [(lost, lost)]
    assert f"is damaged, so the notifications numbered {lost} to {lost}" in caplog.text


async def test_the_state_survives_a_bad_byte_and_is_never_guessed(spool, dead_url):
    source, state = await run(dead_url, spool, [1]), spool / "state"
    state.write_bytes(state.read_bytes().replace(b"bus/7", b"bus/8", 1))
    assert await run(dead_url, spool, []) == source
    state.unlink()
    with pytest.raises(StorageError, match=r"state in the spool .* is damaged or missing"):
        NotificationSource(dead_url, spool=spool)


async def test_an_old_copy_is_refused_by_a_node_that_has_more(node, spool, tmp_path):
    await run(node, spool, [1])
    shutil.copytree(spool, tmp_path / "copy")
    await run(node, spool, [2])
    with pytest.raises(Refused, match="an old or a second copy"):
        async with NotificationSource(node.urls, spool=tmp_path / "copy") as source:
            await source.publish("bus/7", "another 2")
            await source.flush()


@contextlib.contextmanager
def full_disk(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(LocalFolder, "write", full)
        yield


async def test_a_full_disk_raises_until_it_has_room(cluster, node, spool, monkeypatch):
    rows, source = await cluster.receiver(node).subscribe("a"), cluster.source(node, spool=spool)
    await source.publish("a", 1)
    await source.flush()
    with full_disk(monkeypatch):
        await source.publish("a", 2)
        for call in (source.flush, lambda: source.publish("a", "refused")):
            with pytest.raises(StorageError, match=r"cannot write to the spool .*No space left"):
                await call()
    assert await take_data(rows, 2) == [1, 2]
    await until(lambda: not source._publisher.spool.trouble)
    await source.publish("a", 3)
    assert await take_data(rows, 1) == [3]
    with full_disk(monkeypatch):
        await source.publish("a", 4)
        with pytest.raises(StorageError, match="1 of 4 notifications may not have arrived"):
            await source.close()


async def test_a_spool_that_has_filled_its_disk_can_be_emptied(
    cluster, node, spool, dead_url, monkeypatch
):
    rows = await cluster.receiver(node).subscribe("bus/*")
    for value in (1, 2):
        await run(dead_url, spool, [value])
    with full_disk(monkeypatch):
        await NotificationSource(node.urls, spool=spool).close()
    assert await take_data(rows, 2) == [1, 2]
    assert not list(spool.glob("*.log"))


async def test_the_folder_is_private_and_locked(spool, dead_url):
    async with NotificationSource(dead_url, spool=spool) as source:
        await source.advertise("a")
        modes = {stat.S_IMODE(one.stat().st_mode) for one in spool.iterdir()}
        assert (stat.S_IMODE(spool.stat().st_mode), modes) == (0o700, {0o600})
        with pytest.raises(StorageError, match="in use by another source"):
            NotificationSource(dead_url, spool=spool)


async def test_other_folders_are_refused_untouched(disks, spool, dead_url, tmp_path):
    await run(dead_url, spool, [1])
    label = spool / "format.json"
    label.write_text(json.dumps(json.loads(label.read_text()) | {"version": 2}))
    await (await disks.start()).close()
    for folder, why in ((spool, "of format 2"), (tmp_path / "a", "holds a 'nexusnotify-journal'")):
        before = {one: one.stat().st_mtime_ns for one in folder.iterdir()}
        with pytest.raises(StorageError, match=why):
            NotificationSource(dead_url, spool=folder)
        assert before == {one: one.stat().st_mtime_ns for one in folder.iterdir()}
    for path in (tmp_path, label):
        with pytest.raises(StorageError):
            NotificationSource(dead_url, spool=path)
    for options in ({"spool": ""}, {"spool": True}, {"spool": spool, "spool_bytes": 5}):
        with pytest.raises(InvalidArgument):
            NotificationSource(dead_url, **options)


FORKS = """
source = sync.NotificationSource(sys.argv[1], spool=sys.argv[2])
source.publish("bus/7", "before")
source.flush()
if not (child := os.fork()):
    source.publish("bus/7", "child")
    sys.exit()
os.waitpid(child, 0)
try:
    sync.NotificationSource(spool=sys.argv[2])
except Exception as error:
    source.publish("bus/7", type(error).__name__)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
async def test_a_forked_child_is_a_source_of_its_own_with_no_spool(cluster, node, spool):
    rows = await cluster.receiver(node).subscribe("bus/*")
    with program(FORKS, node.urls[0], spool) as process:
        before, child, after = await take(rows, 3)
        assert await asyncio.to_thread(process.wait) == 0
    assert (child.data, child.seq, after.data, after.seq) == ("child", 1, "StorageError", 2)
    assert before.source == after.source != child.source


UNCLOSED = """
source = NotificationSource(sys.argv[1], spool=sys.argv[2])
for n in (1, 2):
    asyncio.run(source.publish("bus/7", n))
loop = asyncio.new_event_loop()
loop.run_until_complete(source.publish("bus/7", 3))
loop.close()
"""


async def test_a_source_that_is_left_open_stores_everything(cluster, node, spool, dead_url):
    rows = await cluster.receiver(node).subscribe("bus/*")
    with program(UNCLOSED, dead_url, spool) as process:
        said = (await asyncio.to_thread(process.communicate))[1]
    assert "3 notifications wait in the spool" in said
    await asyncio.to_thread(lambda: sync.NotificationSource(node.urls, spool=spool).close())
    assert await take_data(rows, 3) == [1, 2, 3]


async def test_pub_ends_well_with_no_node_and_a_later_one_sends_it(cluster, node, spool, dead_url):
    def pub(url, given):
        flags = "--node", url, "--spool", str(spool), "--unit", "speed=km/h", "--json"
        return finished("pub", "bus/7", *flags, given=given)

    rows = await cluster.receiver(node).subscribe("bus/*")
    offline = await asyncio.to_thread(pub, dead_url, "".join(f"{n}\n" for n in range(100)))
    assert offline.returncode == 0
    assert "100 notifications wait in the spool" in offline.stderr
    online = await asyncio.to_thread(pub, node.urls[0], "")
    assert (online.returncode, online.stderr) == (0, "")
    assert await take_data(rows, 100) == list(range(100))


async def test_the_sample_is_still_sent(cluster, node, spool):
    """A node had confirmed its first row, and two more wait."""
    with zipfile.ZipFile(SAMPLES / "spool-1.zip") as sample:
        sample.extractall(spool)
    rows = await cluster.receiver(node).subscribe("cart", units={"speed": "m/s"}, on_gap=id)
    async with NotificationSource(node.urls, spool=spool) as source:
        await source.publish("cart", {"speed": 36}, key="c", time=T0, location=(4, 0))
    found = [(n.seq, n.key, n.time, n.crs, n.data["speed"]) for n in await take(rows, 3)]
    assert found == [(seq, "c", T0, "floor", pytest.approx(10)) for seq in (2, 3, 4)]
