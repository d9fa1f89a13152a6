"""Programs whose ending runs no exit handler, or leaves little to work with."""

import os
import sys
import textwrap

import pytest

from tests.core.programs import run_program
from tests.support import take_data

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def states(node):
    return {source["state"] for source in node.status()["sources"]}


async def run_file(tmp_path, text, *arguments):
    """A child that is spawned must be able to import the program."""
    (tmp_path / "job.py").write_text(textwrap.dedent(text))
    start = "import os, sys; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    return await run_program(start, str(tmp_path / "job.py"), *arguments)


WORKERS = """
    import asyncio, multiprocessing, signal, sys, time
    from concurrent.futures import ThreadPoolExecutor
    import nexusnotify, nexusnotify.sync

    def plain():
        nexusnotify.sync.NotificationSource(sys.argv[1]).publish("e", 1)

    def thread():
        with ThreadPoolExecutor() as threads:
            threads.submit(plain).result()

    def kept_loop():
        source = nexusnotify.NotificationSource(sys.argv[1])
        asyncio.new_event_loop().run_until_complete(source.publish("e", 1))

    def unstirred():
        plain()
        signal.siginterrupt(signal.SIGTERM, False)  # so its wait for a lock goes on

    def unstirred_under_a_loop():
        asyncio.new_event_loop().add_signal_handler(signal.SIGUSR1, print)
        unstirred()

    def work(name, idle, never):
        globals()[name]()
        idle.release()
        never.acquire()

    if __name__ == "__main__":
        context = multiprocessing.get_context(sys.argv[2])
        idle, never = context.Semaphore(0), context.Semaphore(0)
        worker = context.Process(target=work, args=(sys.argv[3], idle, never))
        worker.start()
        idle.acquire()
        time.sleep(0.05)  # for it to fall asleep
        worker.terminate()
        worker.join()
        print(worker.exitcode)
"""


@forks
@pytest.mark.parametrize(
    "case",
    [
        "fork thread",
        "spawn thread",
        "fork kept_loop",
        "fork unstirred",
        "fork unstirred_under_a_loop",
    ],
)
async def test_a_terminated_worker_sends_what_it_published(cluster, node, tmp_path, case) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    assert await run_file(tmp_path, WORKERS, node.urls[0], *case.split()) == ("-15\n", "")
    assert await take_data(subscription, 1) == [1]
    assert states(node) == {"ended"}


@forks
async def test_a_terminated_worker_with_no_node_says_what_it_lost(dead_url, tmp_path) -> None:
    _, errors = await run_file(tmp_path, WORKERS, dead_url, "fork", "plain")
    (line,) = errors.splitlines()
    assert "1 of 1 notifications may not have arrived: the process was terminated" in line


@forks
async def test_termination_may_interrupt_a_publish(cluster, node) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    program = """
        import multiprocessing, signal, sys
        from nexusnotify.sync import NotificationSource

        def work():
            source = NotificationSource(sys.argv[1])
            source.publish("e", 0)
            add = source._source._add

            def interrupted(*arguments):
                signal.raise_signal(signal.SIGTERM)
                return add(*arguments)

            source._source._add = interrupted
            source.publish("e", 1)
            print("it went on")

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
        print(child.exitcode)
    """
    assert await run_program(program, node.urls[0]) == ("-15\n", "")
    assert await take_data(subscription, 1) == [0]
    assert states(node) == {"ended"}


@forks
@pytest.mark.parametrize("publish", ["blocking()", "asyncio.run(then_exit())"])
@pytest.mark.parametrize("imported", ["before", "after"])
async def test_a_forked_child_sends_before_os_exit(cluster, node, imported, publish) -> None:
    if imported == "after" and sys.platform != "linux":
        pytest.skip("only Linux says that a process was forked")
    subscription = await cluster.receiver(node).subscribe("e")
    program = f"""
        import asyncio, os, sys
        {"import nexusnotify.sync" if imported == "before" else ""}

        def blocking():
            nexusnotify.sync.NotificationSource(sys.argv[1]).publish("e", 1)
            os._exit(7)

        async def then_exit():
            await nexusnotify.NotificationSource(sys.argv[1]).publish("e", 1)
            os._exit(7)

        if os.fork() == 0:
            import nexusnotify.sync
            {publish}
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    output, _ = await run_program(program, node.urls[0])
    assert output == "7\n"
    assert await take_data(subscription, 1) == [1]
    assert states(node) == {"ended"}


async def test_a_host_name_is_looked_up_at_exit(cluster, node) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    program = """
        import atexit, concurrent.futures.thread, sys
        from nexusnotify.sync import NotificationSource, runner

        runner.loop()
        atexit.register(NotificationSource(sys.argv[1]).publish, "e", 1)
    """
    assert await run_program(program, node.urls[0].replace("127.0.0.1", "localhost")) == ("", "")
    assert await take_data(subscription, 1) == [1]


async def test_callbacks_may_use_threads_at_exit(node) -> None:
    program = """
        import asyncio, atexit, sys, threading
        from nexusnotify.sync import NotificationReceiver, NotificationSource

        async def work(one):
            exiting.wait()
            await asyncio.to_thread(print, one.data)

        exiting = threading.Event()
        atexit.register(exiting.set)
        NotificationReceiver(sys.argv[1]).subscribe("e", work)
        NotificationSource(sys.argv[1]).publish("e", "done")
    """
    assert await run_program(program, node.urls[0]) == ("done\n", "")


@pytest.mark.parametrize("late", ["source", "NotificationSource(sys.argv[1])"])
async def test_what_a_later_exit_handler_publishes_is_sent(cluster, node, late) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    program = f"""
        import atexit, sys
        atexit.register(lambda: {late}.publish("e", "late"))
        from nexusnotify.sync import NotificationSource

        source = NotificationSource(sys.argv[1])
        source.publish("e", "early")
    """
    assert await run_program(program, node.urls[0]) == ("", "")
    assert await take_data(subscription, 2) == ["early", "late"]
    assert states(node) == {"ended"}


async def test_a_blocked_loop_does_not_keep_the_process_alive(node) -> None:
    program = """
        import asyncio, sys, threading
        from nexusnotify import NotificationSource, client

        client.shutdown._BLOCKED_WITH_UNSENT_AFTER_S = 0.1
        blocked = threading.Event()

        async def pump():
            await NotificationSource(sys.argv[1]).publish("e")
            blocked.set()
            threading.Event().wait()

        threading.Thread(target=lambda: asyncio.run(pump()), daemon=True).start()
        blocked.wait()
    """
    _, errors = await run_program(program, node.urls[0])
    assert "1 of 1 notifications may not have arrived: an event loop" in errors


CALLBACK = """
    import asyncio, sys
    from nexusnotify import NotificationReceiver, NotificationSource

    async def main():
        flushed, running = asyncio.Event(), asyncio.Event()

        async def work(one):
            print(one.data)
            if one.data == 0:
                await flushed.wait()
                {first}

        await NotificationReceiver(sys.argv[1]).subscribe("e", work)
        async with NotificationSource(sys.argv[1]) as source:
            for number in range(3):
                await source.publish("e", number)
        flushed.set()
        await running.wait()

    asyncio.run(main())
"""


async def test_a_callback_that_exits_is_not_called_again(node) -> None:
    output, errors = await run_program(CALLBACK.format(first="sys.exit()"), node.urls[0])
    (line,) = errors.splitlines()
    assert output == "0\n"
    assert "dropped 2 notifications" in line


async def test_a_plain_callback_that_exits_leaves_the_others_their_queues(node) -> None:
    program = """
        import asyncio, sys
        from nexusnotify import NotificationReceiver, NotificationSource

        async def main():
            receiver, source = NotificationReceiver(sys.argv[1]), NotificationSource(sys.argv[1])
            await receiver.subscribe("e", lambda one: sys.exit(print("exits at", one.data)))
            await receiver.subscribe("e", lambda one: print(one.data))
            for number in range(3):
                await source.publish("e", number)
            await asyncio.Future()

        asyncio.run(main())
    """
    output, errors = await run_program(program, node.urls[0])
    (line,) = errors.splitlines()
    assert output.splitlines() == ["exits at 0", "0", "1", "2"]
    assert "dropped 2 notifications" in line


async def test_a_callback_that_the_loops_end_cancels_is_reported_as_such(node) -> None:
    program = CALLBACK.format(first="running.set(); await asyncio.Future()")
    output, errors = await run_program(program, node.urls[0])
    (line,) = errors.splitlines()
    assert output.split() == ["0", "1", "2"]
    assert "cancelled 1 of them midway" in line


@forks
async def test_children_that_do_one_job_are_not_warned_of_subscriptions(node) -> None:
    program = """
        import multiprocessing, os, subprocess, sys, warnings
        from nexusnotify.sync import NotificationReceiver

        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        NotificationReceiver(sys.argv[1]).subscribe("e", print)
        subprocess.run([sys.executable, "-c", ""], preexec_fn=os.setsid)
        multiprocessing.get_context("fork").Process().start()
    """
    assert await run_program(program, node.urls[0]) == ("", "")
