"""Publish at one node and receive at another, then lose the source's node and carry on."""

import asyncio

from nexusnotify import NotificationNode, NotificationReceiver, NotificationSource


async def main():
    async with (
        NotificationNode(listen="tcp://127.0.0.1:0") as first,
        NotificationNode(join=first.urls) as second,
        NotificationReceiver(second.urls) as receiver,
        NotificationSource(first.urls, name="gate") as source,
    ):
        subscription = await receiver.subscribe("depot/*/arrive")
        await source.publish("depot/north/arrive", {"bus": 803})
        print(await subscription.receive(timeout=5))

        await first.close()  # the source knew only this URL, but the node told it of the other
        await source.publish("depot/south/arrive", {"bus": 1})
        print(await subscription.receive(timeout=5))


asyncio.run(main())
