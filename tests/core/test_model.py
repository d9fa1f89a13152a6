"""Notifications as applications construct, compare and store them, and the tree of errors."""

import copy
import inspect
import pickle
from datetime import UTC, datetime, timedelta, timezone

import pytest

import nexusnotify
from nexusnotify import Gap, InvalidData, NexusNotifyError, Notification, errors
from tests.core.programs import run_program
from tests.support import take

FIELDS = {
    "event": "door/1",
    "data": {"person": "Tom"},
    "key": "Tom",
    "time": datetime(2024, 2, 29, 12, 0, 0, 1, tzinfo=UTC),
    "location": {"type": "Point", "coordinates": [1.0, 2.0]},
    "crs": "floor 2",
    "headers": {"trace": "1"},
    "source": "abc",
    "source_name": "door",
    "seq": 7,
}
OTHER = {"time": FIELDS["time"] + timedelta(microseconds=1), "headers": {}, "seq": 8}


def test_a_notification_gives_back_what_it_was_made_of() -> None:
    notification = Notification(**FIELDS)
    assert {name: getattr(notification, name) for name in FIELDS} == FIELDS
    assert notification.id == "abc-7"


def test_only_the_event_is_required() -> None:
    bare = Notification("e")
    assert (bare.data, bare.key, bare.headers, bare.location, bare.seq) == (None, None, {}, None, 1)
    assert bare.time.tzinfo is UTC


@pytest.mark.parametrize("name", FIELDS)
def test_every_field_counts_in_a_comparison(name) -> None:
    assert Notification(**FIELDS) != Notification(**{**FIELDS, name: OTHER.get(name, "other")})


def test_equal_notifications_are_one_in_a_set_whatever_their_time_zone() -> None:
    elsewhere = FIELDS["time"].astimezone(timezone(timedelta(hours=-8)))
    assert len({Notification(**FIELDS), Notification(**{**FIELDS, "time": elsewhere})}) == 1
    assert Notification(**FIELDS) != FIELDS


def test_a_naive_time_is_refused() -> None:
    with pytest.raises(InvalidData, match="naive"):
        Notification("e", time=FIELDS["time"].replace(tzinfo=None))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("item", [Notification(**FIELDS), Gap("abc", "door", 3, None, "lost")])
def test_notifications_and_gaps_survive_pickling_and_copying(item, protocol) -> None:
    assert pickle.loads(pickle.dumps(item, protocol)) == item == copy.deepcopy(item)


async def test_a_received_notification_can_be_pickled_and_matched(cluster, node) -> None:
    subscription = await cluster.receiver(node).subscribe("e")
    await cluster.source(node).publish("e", [1], key="k", headers={"h": "v"})
    (received,) = await take(subscription, 1)
    assert pickle.loads(pickle.dumps(received)) == received
    match received:
        case Notification("e", [1], key="k"):
            pass
        case _:
            pytest.fail(repr(received))


def test_every_error_has_one_root_and_a_timeout_is_a_timeout_error() -> None:
    kinds = [kind for _, kind in inspect.getmembers(errors, inspect.isclass)]
    kinds = [kind for kind in kinds if kind.__module__ == errors.__name__]
    assert all(issubclass(kind, NexusNotifyError) for kind in kinds)
    for kind in (nexusnotify.Timeout, nexusnotify.BufferFull, nexusnotify.NodeUnreachable):
        assert issubclass(kind, TimeoutError)
        assert str(pickle.loads(pickle.dumps(kind("too late")))) == "too late"


async def test_a_program_that_is_only_a_client_loads_nothing_heavy() -> None:
    output, _ = await run_program("import sys, nexusnotify.sync; print(*sys.modules)")
    heavy = {"nexusnotify.node.node", "kademlia", "aiohttp", "zeroconf", "rich", "click"}
    heavy |= {"nexusnotify.processing", "nexusnotify.query", "nexusnotify.spatial"}
    assert not heavy & set(output.split())
