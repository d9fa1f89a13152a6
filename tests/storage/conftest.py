import pytest

from tests.storage.disks import Disks


@pytest.fixture
def disks(cluster, tmp_path):
    return Disks(cluster, tmp_path)
