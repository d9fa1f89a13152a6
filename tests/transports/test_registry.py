"""Finding transports by the scheme of a URL."""

import sys

import pytest

from nexusnotify import InvalidURL, NexusNotifyError, NotificationSource
from tests.support import Cluster, take_data

PIGEON = """
from nexusnotify.transport import Transport
from nexusnotify.transport.memory import MemoryTransport

dialled = []


class PigeonTransport(Transport):
    inner = MemoryTransport()

    def check(self, url):
        self.inner.check(url)

    async def dial(self, url):
        dialled.append(url)
        return await self.inner.dial(url)

    async def listen(self, url, accept, *, exposed):
        return await self.inner.listen(url, accept, exposed=exposed)

    def any_url(self, *, exposed):
        return "carrier://any"
"""


@pytest.fixture
def third_party(tmp_path, monkeypatch):
    """A distribution with one transport that works and one that cannot be imported."""
    (tmp_path / "pigeon.py").write_text(PIGEON)
    metadata = tmp_path / "pigeon-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: pigeon\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[nexusnotify.transports]\n"
        "carrier = pigeon:PigeonTransport\n"
        "broken = pigeon_that_is_missing:Transport\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("pigeon", None)


async def test_a_third_party_transport_is_found_by_its_entry_point(third_party) -> None:
    async with Cluster() as cluster:
        loft = await cluster.node(listen="carrier://loft")
        joined = await cluster.node(listen=())
        assert joined.urls == ["carrier://any"]
        subscription = await cluster.receiver(joined).subscribe("e")
        await cluster.source(loft).publish("e", "coo")
        assert await take_data(subscription, 1) == ["coo"]
    assert set(sys.modules["pigeon"].dialled) == {"carrier://loft", "carrier://any"}


def test_an_unknown_scheme_is_refused_with_the_installed_ones(third_party) -> None:
    with pytest.raises(InvalidURL, match=r"'smoke'.*carrier.*memory.*tcp"):
        NotificationSource("smoke://hill")


def test_a_transport_that_cannot_be_loaded_is_a_typed_error(third_party) -> None:
    with pytest.raises(NexusNotifyError, match="pigeon_that_is_missing"):
        NotificationSource("broken://anywhere")
