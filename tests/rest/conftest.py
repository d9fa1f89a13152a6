import pytest

from nexusnotify import NotificationNode
from tests.rest.calls import LISTEN, Caller
from tests.support import Cluster


@pytest.fixture
async def node(cluster: Cluster) -> NotificationNode:
    return await cluster.node(listen=LISTEN)


@pytest.fixture
def caller(node: NotificationNode) -> Caller:
    return Caller(node)
