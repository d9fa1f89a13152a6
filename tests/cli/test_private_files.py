"""Files that hold secrets or users' data are for their owner alone."""

import os
import stat
import sys

import pytest

from nexusnotify import NexusNotifyError
from nexusnotify.security.authority import new_secret
from nexusnotify_tools.cli.output import print_secret
from tests.cli.commands import finished, with_variables

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")


def mode_of(path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("words", [("secret",), ("token", "--publish", "a")])
def test_a_file_that_the_shell_made_becomes_private(tmp_path, words) -> None:
    path = tmp_path / "out"
    with path.open("w") as file:
        path.chmod(0o664)
        result = finished(*words, stdout=file, env=with_variables(secret=new_secret()))
    assert (result.returncode, result.stderr, mode_of(path)) == (0, "", 0o600)
    assert path.read_text().startswith(("nns1_", "nnt1."))


def test_a_named_pipe_keeps_its_mode(tmp_path) -> None:
    os.mkfifo(path := tmp_path / "pipe")
    path.chmod(0o644)
    with path.open("r+b", buffering=0) as pipe:
        assert finished("secret", stdout=pipe).returncode == 0
        assert pipe.read(5) == b"nns1_"
    assert mode_of(path) == 0o644


def test_no_secret_goes_to_a_file_that_cannot_be_made_private(tmp_path, monkeypatch) -> None:
    def refuse(*_: int) -> None:
        raise PermissionError(1, "Operation not permitted")

    path = tmp_path / "another's"
    with path.open("w") as file, monkeypatch.context() as patch:
        path.chmod(0o666)
        patch.setattr(os, "fchmod", refuse)
        patch.setattr(sys, "stdout", file)
        with pytest.raises(NexusNotifyError, match=r"mode 0666.*cannot be made 0600"):
            print_secret("hush")
    assert path.read_text() == ""


def test_the_file_of_late_notifications(url, tmp_path) -> None:
    flags = "--late", "late", "--timeout", "100ms", "--node", url
    finished("query", 'SELECT n FROM "e"', *flags, cwd=tmp_path, umask=0)
    assert mode_of(tmp_path / "late") == 0o600
