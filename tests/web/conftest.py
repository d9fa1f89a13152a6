import pytest

from nexusnotify import NotificationNode
from nexusnotify_transports import port
from tests.support import TCP, Cluster
from tests.web import calls


@pytest.fixture(autouse=True)
def _probes(monkeypatch: pytest.MonkeyPatch) -> None:
    application = port.Application

    def with_probes(site, guard, **options):
        app = application(site, guard, **options)
        calls.mount(app.routes, site)
        return app

    monkeypatch.setattr(port, "Application", with_probes)


@pytest.fixture
async def plain(cluster: Cluster) -> NotificationNode:
    return await cluster.node(listen=[TCP, calls.HTTP])


@pytest.fixture
async def secured(cluster: Cluster) -> NotificationNode:
    return await cluster.node(listen=[TCP, calls.HTTP], secret=calls.SECRET)
