"""Clients that are carried across a fork."""

import os

import pytest

from tests.core.programs import run_program
from tests.support import take

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")

BLOCKING = """
    import os, sys
    from nexusnotify.sync import NotificationSource

    source = NotificationSource(sys.argv[1])
    source.publish("e", "before")
    source.flush()
    source.publish("e", "unsent")
    if os.fork() == 0:
        source.publish("e", "child")
        sys.exit()
    assert os.wait()[1] == 0
    source.publish("e", "after")
"""

ASYNC = """
    import asyncio, multiprocessing, sys
    from nexusnotify import NotificationSource

    source = NotificationSource(sys.argv[1])

    async def child():
        await source.publish("e", "child")
        await source.close()

    async def parent():
        await source.publish("e", "before")
        await source.flush()
        await source.publish("e", "unsent")
        process = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(child()))
        process.start()
        await asyncio.to_thread(process.join)
        assert process.exitcode == 0
        await source.publish("e", "after")
        await source.close()

    asyncio.run(parent())
"""


@pytest.mark.parametrize("program", [BLOCKING, ASYNC], ids=["blocking", "async"])
async def test_the_child_takes_a_new_id_and_the_parent_carries_on(cluster, node, program) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    await run_program(program, node.urls[0])
    streams: dict[str, list] = {}
    for one in await take(subscription, 4):
        streams.setdefault(one.source, []).append((one.seq, one.data))
    assert list(streams.values()) == [[(1, "before"), (2, "unsent"), (3, "after")], [(1, "child")]]
    assert [source["state"] for source in node.status()["sources"]] == ["ended", "ended"]


async def test_an_inherited_subscription_is_dead_and_says_so(cluster, node, tmp_path) -> None:
    program = """
        import os, sys, warnings
        from nexusnotify import NexusNotifyError
        from nexusnotify.sync import NotificationReceiver, NotificationSource

        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        receiver, source = NotificationReceiver(sys.argv[1]), NotificationSource(sys.argv[1])
        read, called = receiver.subscribe("e", checkpoint=sys.argv[2]), receiver.subscribe("x", id)
        source.publish("e", "before")
        source.flush()
        if os.fork() == 0:
            print(receiver.connected)
            for attempt in (read.receive, read.receive_many, lambda: next(read), called.receive):
                try:
                    attempt()
                except NexusNotifyError as error:
                    print("fork" in str(error))
            read.unsubscribe()
            own = receiver.subscribe("e")
            source.publish("e", "child")
            print(own.receive(20).data)
            sys.exit()
        assert os.wait()[1] == 0
        print(read.receive(20).data, read.receive(20).data)
    """
    output, errors = await run_program(program, node.urls[0], str(tmp_path / "at"))
    assert output.split() == ["False", *["True"] * 4, "child", "before", "child"]
    (warning,) = errors.splitlines()
    assert "does not survive a fork" in warning
