"""What every transport must do. To hold a new one to it, add a line to `TRANSPORTS`."""

import asyncio
import functools
import inspect
import random

import pytest

from nexusnotify import InvalidURL, ListenError
from nexusnotify.limits import KIB, MAX_FRAME_BYTES, MIB
from tests.support import PATIENCE_S, Cluster, check_no_task_is_left, has_ipv6, take_data, until
from tests.transports.links import Bench

ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no ::1")

# A URL that stands for any free address, and the module whose event loop to use.
TRANSPORTS = [
    pytest.param("memory://0", "asyncio", id="memory"),
    pytest.param("tcp://127.0.0.1:0", "asyncio", id="tcp"),
    pytest.param("tcp://[::1]:0", "asyncio", id="tcp6", marks=ipv6),
    pytest.param("tcp://127.0.0.1:0", "uvloop", id="tcp-uvloop"),
    pytest.param("tcp://127.0.0.1:0", "tests.portability.proactor", id="tcp-proactor"),
    pytest.param("http://127.0.0.1:0", "asyncio", id="soap"),
]


def for_every_transport(test):
    async def on_bench(url: str, arguments: dict) -> None:
        bench = Bench(url)
        try:
            await asyncio.wait_for(test(bench, **arguments), 2 * PATIENCE_S)
        finally:
            await bench.close()
        await check_no_task_is_left()

    @pytest.mark.parametrize(("url", "loops"), TRANSPORTS)
    @functools.wraps(test)
    def run(url: str, loops: str, **arguments) -> None:
        with asyncio.Runner(loop_factory=pytest.importorskip(loops).new_event_loop) as runner:
            runner.run(on_bench(url, arguments))

    names = ["url", "loops", *list(inspect.signature(test).parameters)[1:]]
    kind = inspect.Parameter.KEYWORD_ONLY
    run.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return run


async def let_it_arrive(bench: Bench) -> None:
    """A round trip on another link, by when earlier frames have had their chance."""
    near, far = await bench.pair()
    heard = bench.record(near)
    bench.record(far).on_frame = far.send
    near.send(b"echo")
    await until(lambda: heard.frames)


@for_every_transport
async def test_frames_arrive_whole_and_in_order_both_ways(bench) -> None:
    near, far = await bench.pair()
    at_near, at_far = bench.record(near), bench.record(far)
    at_far.on_frame = far.send
    rng = random.Random(1)
    sizes = [0, 1, 0, MAX_FRAME_BYTES, *rng.choices([0, 1, 3, 4, 5, 1000, 70_000], k=300), 0]
    frames = [rng.randbytes(size) for size in sizes]
    for frame in frames:
        near.send(frame)
    await until(lambda: len(at_near.frames) == len(frames))
    assert at_far.frames == at_near.frames == frames
    assert {type(frame) for frame in at_far.frames} <= {bytes, bytearray}


@for_every_transport
async def test_the_parts_of_a_send_are_one_frame_and_are_counted(bench) -> None:
    near, far = await bench.pair()
    heard = bench.record(far)
    near.send(b"head", b"", b"body")
    assert await until(lambda: heard.frames) == [b"headbody"]
    assert near.sent_bytes >= 8 and far.received_bytes >= 8
    assert near.remote and far.remote


@pytest.mark.parametrize("closes", [False, True])
@for_every_transport
async def test_what_arrives_before_start_is_kept_and_so_is_the_end(bench, closes) -> None:
    near, far = await bench.pair()
    bench.record(near)
    frames = [b"first", bytes(300 * KIB), b"last"]
    for frame in frames:
        near.send(frame)
    if closes:
        near.close()
    await let_it_arrive(bench)
    heard = bench.record(far)
    await until(lambda: heard.reasons if closes else len(heard.frames) == 3)
    assert heard.frames == frames


@for_every_transport
async def test_a_close_before_start_with_nothing_sent_is_reported(bench) -> None:
    near, far = await bench.pair()
    near.close()
    await let_it_arrive(bench)
    heard = bench.record(far)
    await until(lambda: heard.reasons)


@for_every_transport
async def test_close_lets_what_was_sent_leave_although_input_is_unread(bench) -> None:
    near, far = await bench.pair()
    at_near, at_far = bench.record(near), bench.record(far)
    frames = [bytes([number]) * 10_000 for number in range(100)]
    for frame in frames:
        far.send(frame)
        near.send(frame)
    near.close()
    await until(lambda: at_near.reasons and at_far.reasons)
    assert at_far.frames == frames
    assert at_near.frames == []


@for_every_transport
async def test_close_ends_although_the_other_end_never_reads(bench) -> None:
    near, _ = await bench.pair()
    heard = bench.record(near)
    while not near.congested:
        near.send(bytes(MIB))
    near.close()
    await until(lambda: heard.reasons)


@pytest.mark.parametrize("how", ["close", "abort"])
@pytest.mark.parametrize("side", [0, 1], ids=["dialler", "acceptor"])
@for_every_transport
async def test_both_ends_hear_of_the_end_and_then_every_call_is_harmless(bench, side, how) -> None:
    links = await bench.pair()
    recorders = [bench.record(link) for link in links]
    getattr(links[side], how)()
    links[side].send(b"too late")
    assert not recorders[side].reasons, "a handler is never called from inside close or abort"
    await until(lambda: all(one.reasons for one in recorders))
    for link in links:
        link.send(b"too late")
        link.close()
        link.abort()
    await let_it_arrive(bench)
    assert [(one.frames, len(one.reasons)) for one in recorders] == [([], 1), ([], 1)]
    assert all(one.reasons[0] for one in recorders)


@pytest.mark.parametrize("how", ["close", "abort"])
@for_every_transport
async def test_a_handler_that_ends_its_link_gets_no_further_frame(bench, how) -> None:
    near, far = await bench.pair()
    bench.record(near)
    heard = bench.record(far)
    heard.on_frame = lambda frame: frame == b"stop" and getattr(far, how)()
    for frame in (b"go", b"stop", b"unseen", b"unseen"):
        near.send(frame)
    await until(lambda: heard.reasons)
    assert heard.frames == [b"go", b"stop"]


@for_every_transport
async def test_a_frame_over_the_limit_closes_the_link(bench) -> None:
    near, far = await bench.pair()
    far.max_frame_bytes = 100
    at_near, at_far = bench.record(near), bench.record(far)
    for frame in (bytes(100), bytes(101), b"after"):
        near.send(frame)
    await until(lambda: at_near.reasons and at_far.reasons)
    assert at_far.frames == [bytes(100)]
    assert "101" in at_far.reasons[0] and "100" in at_far.reasons[0]


@for_every_transport
async def test_a_limit_that_a_handler_raises_applies_to_the_very_next_frame(bench) -> None:
    near, far = await bench.pair()
    far.max_frame_bytes = 10
    near.send(b"hello")
    near.send(bytes(1000))
    await let_it_arrive(bench)
    heard = bench.record(far)
    heard.on_frame = lambda _: setattr(far, "max_frame_bytes", 1000)
    await until(lambda: len(heard.frames) == 2)


@for_every_transport
async def test_a_link_is_congested_until_the_other_end_reads(bench) -> None:
    near, far = await bench.pair()
    at_near, sent = bench.record(near), 0
    while not near.congested:
        near.send(bytes(256 * KIB))
        sent += 1
        assert sent < 400, "100 MiB are waiting, and the link is not congested"
    assert not at_near.drains
    near.send(b"still works")

    at_far = bench.record(far)

    await until(lambda: at_near.drains and len(at_far.frames) == sent + 1)
    assert not near.congested


@for_every_transport
async def test_a_closed_listener_refuses_new_links_and_keeps_the_old(bench) -> None:
    listener = await bench.listen()
    near, far = await bench.pair(listener)
    listener.close()
    listener.close()
    with pytest.raises(ConnectionRefusedError):  # by which a node knows that a peer has gone
        await bench.transport.dial(listener.urls[0])
    heard = bench.record(far)
    near.send(b"still open")
    await until(lambda: heard.frames)


@for_every_transport
async def test_an_address_is_in_use_until_its_listener_closes(bench) -> None:
    listener = await bench.listen()
    await bench.pair(listener)
    with pytest.raises(ListenError, match="in use"):
        await bench.listen(listener.urls[0])
    listener.close()
    again = await bench.listen(listener.urls[0])
    assert again.urls == listener.urls
    await bench.pair(again)


@for_every_transport
async def test_any_url_gives_a_different_dialable_address_each_time(bench) -> None:
    listeners = [await bench.listen(bench.transport.any_url(exposed=False)) for _ in range(2)]
    assert listeners[0].urls != listeners[1].urls
    for listener in listeners:
        bench.transport.check(listener.urls[0])
        await bench.pair(listener)


@for_every_transport
async def test_a_url_with_only_a_scheme_is_refused(bench) -> None:
    url = bench.url.partition("://")[0] + "://"
    with pytest.raises(InvalidURL, match=url):
        bench.transport.check(url)


@for_every_transport
async def test_a_cancelled_dial_leaves_nothing_open(bench) -> None:
    listener = await bench.listen()
    for turns in range(8):
        dialling = asyncio.create_task(bench.transport.dial(listener.urls[0]))
        for _ in range(turns):
            await asyncio.sleep(0)
        dialling.cancel()
        await asyncio.wait([dialling])
        if not dialling.cancelled():
            dialling.result().abort()
    other = Bench(bench.url)
    await let_it_arrive(other)
    await other.close()
    accepted = [bench.record(bench.accepted.get_nowait()) for _ in range(bench.accepted.qsize())]
    await until(lambda: all(one.reasons for one in accepted))


@for_every_transport
async def test_a_cluster_runs_on_it(bench) -> None:
    async with Cluster(bench.url) as cluster:
        here, there = await cluster.nodes(2)
        subscription = await cluster.receiver(there).subscribe("e")
        source = cluster.source(here)
        sent = [*range(1000), *[bytes(MIB)] * 12, "last"]
        for data in sent:
            await source.publish("e", data)
        assert await take_data(subscription, len(sent)) == sent
