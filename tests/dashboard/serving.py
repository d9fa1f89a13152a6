from typing import Any

from nexusnotify import NotificationNode
from tests.support import TCP, Cluster


async def web_node(cluster: Cluster, **settings: Any) -> tuple[NotificationNode, str]:
    """A node, and the root of its HTTP port. Plain HTTP is allowed on loopback, secret or not."""
    node = await cluster.node(listen=[TCP, "http://127.0.0.1:0"], **settings)
    return node, "http://" + node.urls[-1].split("/")[2]
