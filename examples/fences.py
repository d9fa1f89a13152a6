"""A bus drives through a depot. The observer turns its positions into an enter and a leave."""

from nexusnotify.spatial import Zones
from nexusnotify.sync import NotificationNode, NotificationReceiver, NotificationSource

RING = [[9.17, 48.77], [9.18, 48.77], [9.18, 48.78], [9.17, 48.78], [9.17, 48.77]]
DEPOT = {
    "type": "Feature",
    "properties": {"name": "depot"},
    "geometry": {"type": "Polygon", "coordinates": [RING]},
}

with (
    NotificationNode() as node,
    NotificationReceiver(node) as receiver,
    NotificationSource(node) as source,
):
    visits = receiver.observe("bus/position", Zones(DEPOT))
    for longitude in (9.165, 9.172, 9.178, 9.185):
        source.publish("bus/position", key="bus-7", location=(longitude, 48.775))
    for _ in range(2):
        visit = visits.receive(timeout=5)
        print(visit.key, visit.data["kind"], visit.data["zone"])
