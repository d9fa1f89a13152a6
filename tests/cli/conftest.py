import socket
from collections.abc import Iterator

import pytest

from tests.cli.commands import running_node


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    """A node process that a module's tests share, each with its own events."""
    with running_node() as (_, node_url):
        yield node_url


@pytest.fixture
def dead_url() -> Iterator[str]:
    """A port that is ours and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
