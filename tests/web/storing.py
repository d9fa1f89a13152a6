"""Disks that fail or wait, under a node's HTTP port."""

import errno
import os
import threading
from contextlib import contextmanager
from unittest.mock import patch

from nexusnotify.folder import LocalFolder
from tests.support import PATIENCE_S


def full_disk():
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return patch.object(LocalFolder, "write", fail)


@contextmanager
def held_syncs(under):
    """It gives an event that is set once the sync of a segment below that folder is waiting."""
    waiting, released, sync = threading.Event(), threading.Event(), LocalFolder.sync

    def hold(folder, name):
        if folder.path.startswith(str(under)) and name.endswith(".log"):
            waiting.set()
            released.wait(PATIENCE_S)
        sync(folder, name)

    with patch.object(LocalFolder, "sync", hold):
        try:
            yield waiting
        finally:
            released.set()
