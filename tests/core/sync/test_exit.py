"""Programs that end without closing what they opened."""

import multiprocessing
import sys
import textwrap

import pytest

from tests.core.programs import run_program
from tests.support import take_data


async def test_a_source_that_is_left_open_is_flushed_and_ended(cluster, node) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    program = """
        import sys
        from nexusnotify.sync import NotificationReceiver, NotificationSource

        def main():
            NotificationReceiver(sys.argv[1]).subscribe("e", lambda _: None)
            source = NotificationSource(sys.argv[1])
            for number in range(5000):
                source.publish("e", number)

        main()
    """
    assert await run_program(program, node.urls[0]) == ("", "")
    assert await take_data(subscription, 5000) == list(range(5000))
    assert [source["state"] for source in node.status()["sources"]] == ["ended"]


async def test_an_embedded_node_outlasts_the_source_that_needs_it(cluster, node) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    program = """
        import sys
        from nexusnotify.sync import NotificationNode, NotificationSource

        node = NotificationNode(join=sys.argv[1])
        node.start()
        NotificationSource(node).publish("e", "last words")
    """
    assert await run_program(program, node.urls[0]) == ("", "")
    assert await take_data(subscription, 1) == ["last words"]


async def test_notifications_that_no_node_took_are_reported_without_a_traceback(dead_url) -> None:
    program = """
        import sys
        from nexusnotify.sync import NotificationSource

        NotificationSource(sys.argv[1], connect_timeout=0.1).publish("e")
    """
    _, errors = await run_program(program, dead_url)
    (line,) = errors.splitlines()
    assert "1 of 1 notifications may not have arrived" in line


async def test_an_async_source_with_no_node_says_what_it_lost(dead_url) -> None:
    program = """
        import asyncio, sys
        from nexusnotify import NotificationSource

        async def main():
            await NotificationSource(sys.argv[1], connect_timeout=0.1).publish("e")

        asyncio.run(main())
    """
    _, errors = await run_program(program, dead_url)
    (line,) = errors.splitlines()
    assert "1 of 1 notifications may not have arrived" in line


ASYNC_START = """
    import asyncio, sys, threading, uvloop
    from nexusnotify import NotificationNode, NotificationSource

    async def publish(source, numbers=range(300)):
        for number in numbers:
            await source.publish("e", number)

    async def through_own_node(closes):
        node = NotificationNode(join=sys.argv[1])
        await node.start()
        await publish(NotificationSource(node))
        if closes:
            await node.close()

    source, loop = NotificationSource(sys.argv[1]), asyncio.new_event_loop()
"""
ASYNC_ENDINGS = {
    "asyncio.run": "asyncio.run(publish(source))",
    "uvloop.run": "uvloop.run(publish(source))",
    "run again": "for n in (0, 100, 200): asyncio.run(publish(source, range(n, n + 100)))",
    "loop left open": "loop.run_until_complete(publish(source))",
    "loop closed": "loop.run_until_complete(publish(source)); loop.close()",
    "loop on a thread": "threading.Thread(target=loop.run_forever, daemon=True).start(); "
    "asyncio.run_coroutine_threadsafe(publish(source), loop).result()",
    "own node left open": "asyncio.run(through_own_node(False))",
    "own node closed first": "asyncio.run(through_own_node(True))",
}


@pytest.mark.skipif(sys.platform == "win32", reason="it has no uvloop")
@pytest.mark.parametrize("ending", ASYNC_ENDINGS)
async def test_an_async_source_that_is_left_open_is_sent(cluster, node, ending) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    program = f"{ASYNC_START}    {ASYNC_ENDINGS[ending]}"
    _, errors = await run_program(program, node.urls[0])
    assert not errors or ending == "loop closed"  # of which asyncio itself complains
    assert await take_data(subscription, 300) == list(range(300))
    assert {source["state"] for source in node.status()["sources"]} <= {"ended"}


CHILDREN = """
    import multiprocessing, sys, threading, time
    from concurrent.futures import ProcessPoolExecutor
    from nexusnotify.sync import NotificationSource

    source = NotificationSource(sys.argv[1])

    def report(number):
        source.publish("e", number)

    def report_all(pause_s=0):
        for number in range(10):
            report(number)
            time.sleep(pause_s)

    def report_on_a_thread():
        threading.Thread(target=report_all, args=[0.02]).start()
        time.sleep(0.05)

    if __name__ == "__main__":
        context, how = multiprocessing.get_context(sys.argv[2]), sys.argv[3]
        if how == "executor":
            with ProcessPoolExecutor(2, context) as pool:
                list(pool.map(report, range(10)))
        elif how == "pool":
            with context.Pool(2) as pool:
                pool.map(report, range(10))
        else:
            child = context.Process(target=report_all if how == "process" else report_on_a_thread)
            child.start()
            child.join()
"""


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.parametrize("how", ["process", "thread", "executor", "pool"])
async def test_what_a_child_process_published_is_sent(cluster, node, tmp_path, method, how) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    (tmp_path / "job.py").write_text(textwrap.dedent(CHILDREN))
    start = "import os, sys; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    arguments = str(tmp_path / "job.py"), node.urls[0], method, how
    assert await run_program(start, *arguments) == ("", "")
    assert sorted(await take_data(subscription, 10)) == list(range(10))
    assert {source["state"] for source in node.status()["sources"]} == {"ended"}


FORWARDING = {
    "blocking": """
        import sys, time
        from nexusnotify.sync import NotificationReceiver, NotificationSource

        source = NotificationSource(sys.argv[1])

        def forward(one):
            time.sleep(0.005)
            source.publish("out", one.data)

        NotificationReceiver(sys.argv[1]).subscribe("in", forward)
        for number in range(50):
            source.publish("in", number)
    """,
    "async": """
        import asyncio, sys
        from nexusnotify import NotificationReceiver, NotificationSource

        source = NotificationSource(sys.argv[1])

        async def forward(one):
            await asyncio.sleep(0.005)
            await source.publish("out", one.data)

        async def main():
            await NotificationReceiver(sys.argv[1]).subscribe("in", forward)
            for number in range(50):
                await source.publish("in", number)

        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("kind", FORWARDING)
async def test_callbacks_work_off_their_queue_before_the_sources_end(cluster, node, kind) -> None:
    subscription = await cluster.receiver(node).subscribe("out")
    assert await run_program(FORWARDING[kind], node.urls[0]) == ("", "")
    assert await take_data(subscription, 50) == list(range(50))


async def test_a_program_may_leave_its_node_and_both_clients_open() -> None:
    program = """
        import asyncio
        from nexusnotify import NotificationNode, NotificationReceiver, NotificationSource

        async def main():
            node = NotificationNode()
            await node.start()
            await NotificationReceiver(node).subscribe("e", lambda one: print(one.data))
            await NotificationSource(node).publish("e", "heard")

        asyncio.run(main())
    """
    assert await run_program(program) == ("heard\n", "")
