import pytest

from tests.soap.calls import LISTEN, caller


@pytest.fixture
async def node(cluster):
    return await cluster.node(listen=LISTEN, callback_hosts=["127.0.0.1"])


@pytest.fixture
async def call(node):
    async with caller(node) as made:
        yield made
