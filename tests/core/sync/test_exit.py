"""Programs that end without closing what they opened."""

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


async def test_an_async_source_that_is_never_closed_says_what_it_lost(dead_url) -> None:
    program = """
        import asyncio, sys
        from nexusnotify import NotificationSource

        async def main():
            await NotificationSource(sys.argv[1]).publish("e")

        asyncio.run(main())
    """
    _, errors = await run_program(program, dead_url)
    (line,) = errors.splitlines()
    assert "never closed" in line
