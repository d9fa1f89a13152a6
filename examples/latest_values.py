"""A display that joins late asks for each room's latest reading. No asyncio is needed."""

from nexusnotify.sync import NotificationNode, NotificationReceiver, NotificationSource

with NotificationNode() as node:
    with NotificationSource(node, name="thermostats") as source:
        for room, degrees in [("hall", 19.0), ("lab", 21.0), ("hall", 19.5), ("lab", 22.5)]:
            source.publish("temperature", degrees, key=room)

    # To get these and then every change, subscribe with start="last".
    with NotificationReceiver(node) as receiver:
        for reading in receiver.latest("temperature"):
            print(reading.key, reading.data)
