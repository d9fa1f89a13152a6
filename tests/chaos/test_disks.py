"""The nodes of a test keep nothing in the user's folder for state."""

import os
import tempfile
from pathlib import Path

import pytest

from nexusnotify.sync import NotificationReceiver, NotificationSource
from nexusnotify_tools.chaos import Cluster


@pytest.mark.parametrize(("options", "kept"), [((), []), (["--disk"], [1, 2])])
def test_a_node_restarts_empty_unless_it_is_given_a_disk(options, kept, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Cluster(1, options) as cluster:
        for number in (1, 2):
            with NotificationSource(cluster.urls) as source:
                source.publish("a", number)
            cluster.restart("n1")
        with NotificationReceiver(cluster.urls) as receiver:
            assert [one.data for one in receiver.history("a")] == kept
    assert [*Path(os.environ["XDG_STATE_HOME"]).iterdir(), *tmp_path.iterdir()] == []
