"""The blocking `latest` and `history`."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from nexusnotify import Closed, InvalidArgument
from nexusnotify.sync import NotificationNode, NotificationReceiver, NotificationSource, runner
from tests.storage.disks import at


@pytest.fixture
def node():
    with NotificationNode() as made:
        yield made


@pytest.fixture
def receiver(node):
    with NotificationReceiver(node) as made:
        yield made


def publish(node, values, *, one_by_one=False):
    with NotificationSource(node) as source:
        for number, value in enumerate(values):
            source.publish("bus", value, key=str(number % 3), time=at(number))
            if one_by_one:
                source.flush()


def test_both_outlast_the_source_and_the_node(tmp_path):
    with NotificationNode(data_dir=tmp_path) as node:
        publish(node, range(10))
    with NotificationNode(data_dir=tmp_path) as node, NotificationReceiver(node) as receiver:
        assert [one.data for one in receiver.latest("bus")] == [9, 7, 8]
        assert [one.data for one in receiver.latest("bus", key="1")] == [7]
        found = receiver.history("bus", since=at(1), until=at(7), key="1")
        assert ([one.data for one in found], list(found), found.gaps) == ([1, 4], [], [])


def test_rows_that_were_published_singly_cross_from_the_loop_together(node, receiver, monkeypatch):
    publish(node, range(300), one_by_one=True)
    crossings, run = [], runner.run
    monkeypatch.setattr(runner, "run", lambda work: crossings.append(1) or run(work))
    assert [one.data for one in receiver.history("bus")] == list(range(300))
    assert len(crossings) < 10


def test_a_gap_comes_at_its_place_on_the_readers_thread_which_may_block(node, receiver):
    publish(node, [1, "two", 3])
    seen = []

    def on_gap(gap):
        seen.append((gap.first, threading.current_thread(), len(receiver.latest("bus"))))

    found = receiver.history("bus", type=int, on_gap=on_gap)
    seen.extend(one.data for one in found)
    assert seen == [1, (2, threading.current_thread(), 3), 3]
    assert [gap.last for gap in found.gaps] == [2]


def test_without_on_gap_it_is_logged(node, receiver, caplog):
    publish(node, ["one"])
    assert list(receiver.history("bus", type=int)) == []
    assert "the history of bus has a gap" in caplog.text


def test_an_interrupted_read_loses_nothing(node, receiver, monkeypatch):
    publish(node, range(5))
    found, run = receiver.history("bus"), runner.run

    def interrupted(work):
        run(work)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner, "run", interrupted)
        next(found)
    assert [one.data for one in found] == list(range(5))


def test_threads_that_share_it_get_each_row_once(node, receiver):
    publish(node, range(10_000))
    with ThreadPoolExecutor() as pool:
        shares = list(pool.map(list, [receiver.history("bus")] * 4))
    assert sorted(one.data for share in shares for one in share) == list(range(10_000))


def test_a_mistake_raises_at_the_call_and_a_closed_receiver_is_no_end(receiver):
    with pytest.raises(InvalidArgument, match="not negative"):
        receiver.history("bus", since=timedelta(hours=-1))
    found = receiver.history("bus")
    receiver.close()
    with pytest.raises(Closed):
        next(found)
