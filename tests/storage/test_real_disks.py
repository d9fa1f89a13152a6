"""Power cuts and a full disk on real file systems. They need root, and leave no mount behind."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CUTS = int(os.environ.get("POWER_CUTS", "3"))
PATH = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"

pytestmark = pytest.mark.skipif(
    sys.platform != "linux"
    or os.geteuid() != 0
    or not all(shutil.which(one, path=PATH) for one in ("unshare", "mount", "mkfs.ext4")),
    reason="it needs Linux, root, unshare and mkfs.ext4",
)


def in_a_namespace(*arguments):
    command = ["unshare", "-m", sys.executable, "-m", "tests.storage.mounts", *map(str, arguments)]
    root, environment = Path(__file__).parents[2], os.environ | {"PATH": PATH}
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module", autouse=True)
def means(tmp_path_factory):
    root = tmp_path_factory.mktemp("mount")
    outcome = in_a_namespace("can_mount", root)
    shutil.rmtree(root)
    if "CalledProcessError" in outcome.stderr or outcome.stderr.startswith("unshare:"):
        pytest.skip(f"this machine refuses loop mounts: {outcome.stderr.splitlines()[0]}")


@pytest.mark.timeout(60 + 10 * CUTS)
def test_power_cuts_under_load_lose_nothing_that_was_confirmed(tmp_path):
    outcome = in_a_namespace("power_cuts", tmp_path, CUTS)
    shutil.rmtree(tmp_path)
    assert outcome.returncode == 0, outcome.stderr
    print(outcome.stdout)


def test_a_full_disk_refuses_by_name_and_goes_on_once_there_is_room(tmp_path):
    outcome = in_a_namespace("full_disk", tmp_path)
    assert outcome.returncode == 0, outcome.stderr
