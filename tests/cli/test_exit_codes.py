"""A command that lost something exits with 1, and its last line says why."""

import json
import signal
from collections.abc import Iterator

import pytest

from nexusnotify import sync
from tests.cli.commands import finished, running_node, started, subscribed

READERS = {
    "sub": ("sub", "gappy"),
    "observe": ("observe", "gappy", "--updates", "--interval", "1"),
    "query": ("query", 'SELECT n FROM "gappy"'),
    "deployed": ("sub", "query/deployed"),
}


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    """A node that retains a gap and then a position, as `gappy` and as a deployed query's rows."""
    with running_node("--compute") as (_, node_url), sync.NotificationSource(node_url) as source:
        source.publish("gappy", {"n": 1}, key="a", location=(1, 1), lifetime=0.001)
        source.publish("gappy", {"n": 2}, key="a", location=(1, 1))
        source.flush()
        flags = "--name", "deployed", "--start", "retained", "--node", node_url
        assert finished("query", "deploy", READERS["query"][1], *flags).returncode == 0
        yield node_url


def reading(url: str, name: str, *flags: str):
    return started(*READERS[name], "--node", url, "--start", "retained", *flags)


def assert_failed_for_a_gap(process) -> str:
    assert process.wait() == 1
    last = process.stderr.read().splitlines()[-1]
    assert last.startswith("Error: ")
    assert "the output is incomplete: it met 1 gap from " in last
    return last


@pytest.mark.parametrize("name", READERS)
def test_a_gap_fails_a_reader_that_reaches_its_count(url, name) -> None:
    with reading(url, name, "--count", "1") as process:
        assert len(process.stdout.readlines()) == 1
        assert_failed_for_a_gap(process)


@pytest.mark.parametrize(
    ("name", "number"),
    [("sub", signal.SIGINT), ("observe", signal.SIGTERM), ("query", signal.SIGINT)],
)
def test_a_gap_fails_a_reader_that_is_interrupted(url, name, number) -> None:
    with reading(url, name, "--json") as process:
        assert "gap" in json.loads(process.stdout.readline())
        process.send_signal(number)
        assert_failed_for_a_gap(process)


@pytest.mark.parametrize("flags", [(), ("--count", "5")])
def test_a_gap_fails_a_reader_whose_time_is_up(url, flags) -> None:
    with reading(url, "sub", "--timeout", "2", *flags) as process:
        assert ("received 1 of 5" in assert_failed_for_a_gap(process)) == bool(flags)


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_gap_fails_a_reader_whose_pipe_is_closed(url, flags) -> None:
    with reading(url, "sub", *flags) as process:
        process.stdout.close()
        assert_failed_for_a_gap(process)


def test_a_closed_pipe_does_not_hide_a_verdict(url) -> None:
    with started("why", "never/advertised", "--node", url) as why:
        why.stdout.close()
        assert (why.wait(), why.stderr.read()) == (1, "")


def test_pub_sends_the_rest_when_nobody_reads_its_complaints(url) -> None:
    with (
        subscribed(url, "unheard", "--count", "1", "--timeout", "30") as sub,
        started("pub", "unheard", "--json", "--node", url) as pub,
    ):
        pub.stderr.close()
        pub.stdin.write("oops\n1\n")
        pub.stdin.close()
        assert (pub.wait(), sub.stdout.read()) == (2, "unheard 1\n")


def test_pub_fails_for_a_receiver_that_was_overrun_and_has_caught_up() -> None:
    gaps = []
    with (
        running_node() as (_, url),
        sync.NotificationReceiver(url, buffer_bytes=2**20) as receiver,
        started("pub", "flood", "--json", "--node", url) as pub,
    ):
        subscription = receiver.subscribe("flood", on_gap=gaps.append)
        for _ in range(1100):  # 110 MB: more than the source's buffer and what `pub` reads ahead
            print(json.dumps("x" * 100_000), file=pub.stdin, flush=True)
        print("a bad line\n0", file=pub.stdin, flush=True)
        while subscription.receive(60).data != 0:
            pass
        pub.stdin.close()
        assert gaps
        assert pub.wait() == 1
        assert "Error: 1 subscription could not keep up" in pub.stderr.readlines()[-1]


def test_observe_fails_for_a_receiver_of_its_events_that_is_overrun(url) -> None:
    flags = (
        "--updates",
        "--interval",
        "1",
        "--publish",
        "--event",
        "found",
        "--count",
        "100",
        "--node",
        url,
    )
    with (
        sync.NotificationReceiver(url, buffer_bytes=1024) as receiver,
        sync.NotificationSource(url) as source,
        started("observe", "walk", *flags) as observe,
    ):
        _unread, read = receiver.subscribe("found"), receiver.subscribe("found")
        while observe.stderr.readline() != "subscribed\n":
            assert observe.poll() is None
        for number in range(100):
            source.publish("walk", key=str(number), location=(1, 1))
            read.receive(60)
        assert observe.wait() == 1
        assert "Error: 1 subscription could not keep up" in observe.stderr.readlines()[-1]


def test_an_interrupted_pub_says_what_may_not_have_arrived() -> None:
    with (
        running_node() as (node, url),
        subscribed(url, "cut") as sub,
        started("pub", "cut", "--json", "--node", url) as pub,
    ):
        print(1, file=pub.stdin, flush=True)
        assert sub.stdout.readline() == "cut 1\n"
        print("a bad line", file=pub.stdin, flush=True)
        assert "<stdin>:2" in pub.stderr.readline()
        node.kill()
        assert "lost its node" in pub.stderr.readline()
        print("2\na bad line", file=pub.stdin, flush=True)
        assert "<stdin>:4" in pub.stderr.readline()
        pub.terminate()
        assert pub.wait() == 1
        assert "1 of 2 notifications may not have arrived" in pub.stderr.readlines()[-1]
