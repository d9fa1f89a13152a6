"""At a node with a disk, yes means synced, over HTTP and SOAP alike."""

import asyncio

import pytest

from tests.rest.calls import JSON, LISTEN, Caller
from tests.soap.calls import Faulted, caller
from tests.storage.disks import Disks, history
from tests.support import until
from tests.web.storing import full_disk, held_syncs


@pytest.fixture
def disks(cluster, tmp_path):
    return Disks(cluster, tmp_path)


async def over_http(node, number):
    """The cause of a `StorageError`, or None for yes."""
    headers = JSON | {"Idempotency-Key": str(number)}
    answer = await Caller(node).post("/v1/events/a", b"%d" % number, headers)
    if answer.status == 202:
        return None
    assert (answer.status, answer.json["error"]["code"]) == (507, "StorageError")
    return answer.json["error"]["message"]


async def over_soap(node, number):
    async with caller(node, "1.2") as call:
        try:
            notification = {"event": "a", "json": number}
            await call("deliverNotification", notification=notification, messageId=number)
        except Faulted as fault:
            assert (fault.status, fault.code) == (500, "StorageError")
            return str(fault)
    return None


doors = pytest.mark.parametrize("post", [over_http, over_soap])


@doors
@pytest.mark.parametrize("slow", ["a", "b"], ids=["its own disk", "its copy"])
async def test_no_call_and_no_repeat_is_answered_before_the_sync(cluster, disks, post, slow):
    node = await disks.start(listen=LISTEN, copies=2)
    await disks.start("b")
    subscription = await cluster.receiver(node).subscribe("a")
    assert await post(node, 0) is None
    with held_syncs(disks.root / slow) as waiting:
        calls = [asyncio.create_task(post(node, number)) for number in (1, 1, 2)]
        for _ in range(3):  # live delivery does not wait, so only the sync is left
            await subscription.receive(10)
        await until(waiting.is_set)
        done, _ = await asyncio.wait(calls, timeout=0.3, return_when=asyncio.FIRST_COMPLETED)
    assert (done, await asyncio.gather(*calls)) == (set(), [None] * 3)


@doors
async def test_a_full_disk_is_named_and_a_retry_stores_it_once(cluster, disks, post):
    node = await disks.start(listen=LISTEN)
    assert await post(node, 0) is None
    with full_disk():
        for number in (1, 1, 2):
            assert "No space left" in await post(node, number)

    async def is_taken():
        return await post(node, 1) is None

    await until(is_taken)
    assert await post(node, 2) is None
    assert await history(cluster.receiver(await disks.restart()), "a") == ([0, 1, 2], [])


@doors
async def test_too_few_copies_are_named(disks, post, monkeypatch):
    monkeypatch.setattr("nexusnotify.node.copies.copier._PATIENCE_S", 0)
    node = await disks.start(listen=LISTEN, copies=2)
    assert "copies is 2, but only 1" in await post(node, 1)
    await disks.start("b")
    await until(lambda: node.status()["disk"]["holders"])
    assert await post(node, 1) is None


async def test_unadvertise_is_answered_once_the_values_are_gone_from_the_disk(disks):
    http = Caller(await disks.start(listen=LISTEN))
    await http.post("/v1/events/a", b"1")
    with held_syncs(disks.root) as waiting:
        call = asyncio.create_task(http.post("/v1/unadvertise/a", b""))
        await until(waiting.is_set)
        done, _ = await asyncio.wait([call], timeout=0.3)
    assert (done, (await call).status) == (set(), 204)
    assert (await Caller(await disks.restart()).get("/v1/latest/a")).json == []
