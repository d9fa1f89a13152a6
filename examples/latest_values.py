"""A display that joins late starts with each room's latest reading. No asyncio is needed."""

import time

from nexusnotify.sync import NotificationNode, NotificationReceiver, NotificationSource

with NotificationNode() as node, NotificationSource(node, name="thermostats") as source:
    for room, degrees in [("hall", 19.0), ("lab", 21.0), ("hall", 19.5), ("lab", 22.5)]:
        source.publish("temperature", degrees, key=room)
    time.sleep(0.1)  # the display is switched on later

    with NotificationReceiver(node) as receiver:
        readings = receiver.subscribe("temperature", start="last")
        for _ in range(2):
            reading = readings.receive(timeout=5)
            print(reading.key, reading.data)
