"""Faults that the kernel makes, on plain node processes. It needs Linux, iproute2 and nftables."""

import os
import subprocess
import sys

import pytest

from tests.chaos.switch import FAULTS


@pytest.mark.network
@pytest.mark.timeout(240)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_promise_holds_through(fault: str, pytestconfig: pytest.Config) -> None:
    subprocess.run(
        ["unshare", "-rnm", sys.executable, "-m", "tests.chaos.switch", fault],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"},
        check=True,
    )
