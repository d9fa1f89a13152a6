"""The latest values, history, and subscriptions that start at a time."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
import zeep

from nexusnotify import Gap, NodeUnreachable, Notification
from nexusnotify.client.history import History
from nexusnotify.security.authority import new_secret
from nexusnotify.security.tokens import issue_token
from nexusnotify_transports.gateway import polls
from nexusnotify_transports.soap import past_pages
from tests.soap.calls import LISTEN, Faulted, caller, soap_url, texts
from tests.storage.disks import Disks, at, publish


@pytest.fixture
def disks(cluster, tmp_path):
    return Disks(cluster, tmp_path)


@pytest.fixture
async def node(disks):
    return await disks.start(listen=LISTEN)


def history_of(monkeypatch, *parts):
    """An exception is raised, and an event is waited for."""
    left = {}

    async def fetch(history):
        rest = left.setdefault(history, list(parts))
        if rest and isinstance(rest[0], asyncio.Event):
            await rest[0].wait()
            del rest[0]
        if rest and isinstance(rest[0], Exception):
            raise rest.pop(0)
        return rest.pop(0) if rest else None

    monkeypatch.setattr(History, "_fetch", fetch)


def rows(*data):
    return [Notification("a", one) for one in data]


def ask_with_zeep(url, port):
    with zeep.Client(f"{url}?wsdl") as client:
        service = client.bind(port_name=port)
        page = service.getHistory(pattern=["bus"], since=at(10).isoformat(), max=2)
        found = list(page.notification)
        while page.continuation:
            assert page.complete is False
            page = service.getNextPage(continuation=page.continuation, max=2)
            found += page.notification
        assert (page.complete, page.gap) == (True, [])
        assert [(one.text, one.time) for one in found] == [
            (str(n), at(10 * n)) for n in range(1, 6)
        ]

        page = service.getHistory(
            pattern=["bus"], key="1", until=at(50).isoformat(), where="data <> '1'"
        )
        assert [one.text for one in page.notification] == ["3"]
        page = service.getLatest(pattern=["bus", "tram"])
        assert [(one.key, one.text, one.point.x) for one in page.notification] == [
            ("0", "4", 4),
            ("1", "5", 5),
        ]
        page = service.getLatest(pattern=["bus"], near={"x": 3, "y": 0, "radius": 1000})
        assert (page.notification, page.complete) == ([], True)
        assert [one.text for one in service.getLatest(pattern=["bus"], key="0").notification] == [
            "4"
        ]
        with pytest.raises(zeep.exceptions.Fault, match="no time zone"):
            service.getHistory(pattern=["bus"], since="2026-01-02T08:00")


@pytest.mark.parametrize("port", ["NexusNotifySoap11", "NexusNotifySoap12"])
async def test_zeep_reads_the_past_of_a_node_that_crashed(disks, call, port):
    batch = [
        {
            "event": "bus",
            "text": n,
            "key": n % 2,
            "time": at(10 * n).isoformat(),
            "point": {"x": n, "y": 0},
        }
        for n in range(6)
    ]
    await call("deliverNotification", notification=batch)
    await asyncio.to_thread(ask_with_zeep, soap_url(await disks.restart()), port)


async def test_a_subscription_starts_at_a_time(node, call):
    for minutes in (90, 30, 10):
        await publish(
            node, "a", [str(minutes)], time=datetime.now(UTC) - timedelta(minutes=minutes)
        )
    await asyncio.sleep(0.4)  # a cursor takes all that was published at about the time of its start
    subscribed = await call("subscribe", pattern="a", start="1h")
    first = await call.poll(subscribed, max=1)
    assert texts(first) + texts(await call.poll(subscribed, first["cursor"])) == ["30", "10"]
    assert texts(await call.poll(subscribed, max=1)) == ["30"]
    with pytest.raises(Faulted, match="InvalidCursor"):
        await call.poll(subscribed, "1h")


async def test_a_page_that_was_lost_can_be_had_again_or_in_smaller_parts(node, call):
    await publish(node, "a", "abcde")
    after_a = (await call("getHistory", pattern="a", max=1))["continuation"]
    page = await call("getNextPage", continuation=after_a)
    assert (texts(page), page["complete"], "continuation" in page) == (list("bcde"), "true", False)
    assert await call("getNextPage", continuation=after_a) == page
    part = await call("getNextPage", continuation=after_a, max=2)
    rest = await call("getNextPage", continuation=part["continuation"], max=2)
    assert [(texts(one), one["complete"]) for one in (part, rest)] == [
        (["b", "c"], "false"),
        (["d", "e"], "true"),
    ]
    for wrong in (after_a, after_a + "0", "", "0" * 32 + ".1"):
        with pytest.raises(Faulted, match="UnknownContinuation"):
            await call("getNextPage", continuation=wrong)


async def test_a_page_ends_when_it_is_large_or_slow(call, monkeypatch):
    monkeypatch.setattr(past_pages, "FULL_PAGE_BYTES", 1000)
    monkeypatch.setattr(polls, "DEFAULT_TIMEOUT_S", 0.5)
    history_of(monkeypatch, rows("x" * 1000, "b"), found := asyncio.Event(), rows("c"))
    pages = [await call("getHistory", pattern="a")]
    pages.append(await call("getNextPage", continuation=pages[-1]["continuation"]))
    found.set()
    pages.append(await call("getNextPage", continuation=pages[-1]["continuation"]))
    assert list(map(texts, pages)) == [["x" * 1000], ["b"], ["c"]]
    assert [one["complete"] for one in pages] == ["false", "false", "true"]


async def test_a_gap_is_a_fault_or_leaves_no_page_complete(call, monkeypatch):
    history_of(monkeypatch, rows("a"), Gap("", "", 1, None, "lost: the cause"), rows("b"))
    first = await call("getHistory", pattern="a", max=1)
    for _ in range(2):
        with pytest.raises(Faulted, match=r"Incomplete: .*the cause"):
            await call("getNextPage", continuation=first["continuation"])
    first = await call("getHistory", pattern="a", partial="true", max=2)
    last = await call("getNextPage", continuation=first["continuation"])
    assert (texts(first), first["gap"][0]["reason"]) == (["a"], "lost: the cause")
    assert (texts(last), last["complete"], "continuation" in last) == (["b"], "false", False)


async def test_a_repeat_does_not_pass_over_an_error(call, monkeypatch):
    history_of(monkeypatch, rows("a", "b"), NodeUnreachable("the cause"), rows("d"))
    first = await call("getHistory", pattern="a", max=1)
    for code in ("NodeUnreachable", "UnknownContinuation"):
        with pytest.raises(Faulted, match=code):
            await call("getNextPage", continuation=first["continuation"])


async def test_latest_says_that_a_node_is_gone(disks, node, call, monkeypatch):
    monkeypatch.setattr("nexusnotify.node.recall._RETURN_S", 0.1)
    await publish(node, "a", ["here"], key="1")
    await publish(await disks.start("b"), "a", ["there"], key="2")
    await disks.crash("b")
    with pytest.raises(Faulted, match=r"Incomplete: .*cannot be reached"):
        await call("getLatest", pattern="a")
    page = await call("getLatest", pattern="a", partial="true")
    assert (texts(page), len(page["gap"]), page["complete"]) == (["here"], 1, "false")


async def test_answers_are_limited_give_way_once_read_and_lapse(call, monkeypatch):
    monkeypatch.setattr(past_pages, "MAX_ANSWERS", 1)
    history_of(monkeypatch, rows("a", "b"))
    first = await call("getHistory", pattern="a", max=1)
    with pytest.raises(Faulted, match="LimitExceeded"):
        await call("getHistory", pattern="a")
    await call("getNextPage", continuation=first["continuation"])
    monkeypatch.setattr(past_pages, "KEPT_S", 0)
    second = await call("getHistory", pattern="a", max=1)
    with pytest.raises(Faulted, match="UnknownContinuation"):
        await call("getNextPage", continuation=second["continuation"])
    assert texts(await call("getHistory", pattern="a")) == ["a", "b"]


@pytest.mark.parametrize("operation", ["getLatest", "getHistory"])
async def test_a_token_reads_only_its_own_events_and_answers(cluster, operation, monkeypatch):
    monkeypatch.setattr(past_pages, "MAX_TOKEN_ANSWERS", 1)
    secret = new_secret()
    node = await cluster.node(listen=LISTEN, secret=secret)
    ours = issue_token(secret, publish=["**"], subscribe=["bus/*"], ttl_s=600)
    theirs = issue_token(secret, subscribe=["**"], ttl_s=600)
    async with caller(node, token=ours) as call, caller(node, token=theirs) as other:
        events = ("bus/7", "bus/8", "payroll/7")
        await call("deliverNotification", notification=[{"event": one} for one in events])
        with pytest.raises(Faulted, match="Refused"):
            await call(operation, pattern=["bus/*", "payroll/*"], partial="true")
        page = await other(operation, pattern="**", max=1)
        with pytest.raises(Faulted, match="UnknownContinuation"):
            await call("getNextPage", continuation=page["continuation"])
        with pytest.raises(Faulted, match="LimitExceeded: this token"):
            await other(operation, pattern="**")
        assert len((await call(operation, pattern="bus/*"))["notification"]) == 2
