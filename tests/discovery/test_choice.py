"""Which rings are asked, which URLs come first, and who is turned away."""

import asyncio
import random
from ipaddress import ip_address, ip_interface

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nexusnotify_overlay.discovery.allowance import PER_SENDER_PER_S, TOTAL_PER_S, Allowance
from nexusnotify_overlay.discovery.datagram import Card
from nexusnotify_overlay.discovery.interfaces import LOOPBACK, Interface, Origin
from nexusnotify_overlay.discovery.reach import as_seen_from_here, offered_to
from nexusnotify_overlay.discovery.reports import Reports
from nexusnotify_overlay.discovery.ring import rings
from nexusnotify_overlay.discovery.seek import best_first
from nexusnotify_overlay.ports import Contact
from tests.support import until

HERE = [
    LOOPBACK,
    Interface("eth0", 2, (ip_interface("10.0.0.1/24"),)),
    Interface("docker0", 3, (ip_interface("172.17.0.1/16"),)),
    Interface("eth0", 2, (ip_interface("fe80::1/64"),)),
]


def contact(hosts):
    return Contact(b"n" * 20, tuple(f"tcp://{host}:1" for host in hosts.split()))


@pytest.mark.parametrize(
    ("sender", "offered", "expected"),
    [
        ("127.0.0.1", "10.0.0.1 127.0.0.1", "127.0.0.1 10.0.0.1"),
        ("10.0.0.1", "10.0.0.1 127.0.0.1", "127.0.0.1 10.0.0.1"),
        ("10.0.0.2", "127.0.0.1 localhost [::1] 0.0.0.0 [fe80::2%en0]", ""),
        (
            "10.0.0.2",
            "172.17.0.1 10.9.0.2 node.test 10.0.0.3 10.0.0.2 127.0.0.1",
            "10.0.0.2 10.0.0.3 node.test 10.9.0.2 172.17.0.1",
        ),
        ("fe80::2", "127.0.0.1 [::1]", "[fe80::2%eth0]"),
        ("fe80::2", "[fe80::2%en0]", "[fe80::2%eth0]"),
        ("fe80::2", "10.9.0.2 [::1]", "10.9.0.2 [fe80::2%eth0]"),
        ("fe80::2", "10.0.0.2 [::1]", "10.0.0.2"),
        ("fe80::2", "127.0.0.1", ""),
    ],
)
def test_the_likeliest_url_comes_first(sender, offered, expected):
    origin = Origin(ip_address(sender), 9, 2)
    assert as_seen_from_here(contact(offered), origin, HERE) == contact(expected)


@given(st.lists(st.lists(st.sampled_from(["tcp://", "[", "]", "::1", ":", "%", "9", "@", "℀"]))))
def test_a_malformed_url_is_no_error(pieces):
    node = Contact(b"n" * 20, tuple(map("".join, pieces)))
    seen = as_seen_from_here(node, Origin(ip_address("fe80::2"), 9, 2), HERE)
    assert all(url in node.urls or "[fe80::2%eth0]" in url for url in seen.urls)


def test_an_answer_starts_with_the_urls_on_the_askers_link():
    origin = Origin(ip_address("172.17.0.5"), 9)
    assert offered_to(contact("10.0.0.1 172.17.0.1"), origin, HERE) == contact(
        "172.17.0.1 10.0.0.1"
    )


def test_rings_double_up_to_the_limit():
    assert [rings(n) for n in (0, 1, 5, 8)] == [[0], [0, 1], [0, 1, 2, 4, 5], [0, 1, 2, 4, 8]]
    assert rings(1000)[-2:] == [128, 255]


def test_the_nearest_node_is_best_and_then_the_least_loaded():
    def found(ring, load, *urls):
        return ring, Card(Contact(urls[0].encode(), urls), load)

    nodes = [found(2, 0, "far"), found(1, 9, "busy"), found(1, 1, "idle", "idle too")]
    assert best_first(nodes, random.Random(1)) == ["idle", "busy", "far", "idle too"]
    equals = [found(1, 0, "a"), found(1, 0, "b")]
    assert {best_first(equals, random.Random(seed))[0] for seed in range(20)} == {"a", "b"}


def test_a_noisy_sender_leaves_room_for_others_and_all_are_limited_together():
    allowance, first = Allowance(), ip_address("10.0.0.1")
    assert sum(allowance.admits(first, 0) for _ in range(1000)) == PER_SENDER_PER_S
    others = sum(allowance.admits(first + n, 0.5) for n in range(1, 1000))
    assert others == TOTAL_PER_S - PER_SENDER_PER_S
    assert allowance.admits(first, 1)


async def test_an_overheard_node_gets_a_head_start_and_is_reported_once(monkeypatch):
    monkeypatch.setattr("nexusnotify_overlay.discovery.reports.HEAD_START_S", 0.005)
    found, (loud, asked, late) = [], map(contact, ["loud", "asked", "late"])
    reports = Reports(found.append, random.Random(1))
    reports.overheard(loud)
    reports.overheard(loud)
    reports.answered(asked)
    assert found == [asked]
    await until(lambda: loud in found)
    reports.overheard(late)
    reports.stop()
    reports.answered(late)
    await asyncio.sleep(0.02)
    assert found == [asked, loud]
