"""What any release stored still opens, and means what it did.

The token, Spark's offsets and the other checkpoints are read beside their formats' other tests, in
tests/trust, tests/spark, tests/resuming, tests/observing and tests/query.
"""

import asyncio
import pickle
import shutil

import pytest

from nexusnotify import spatial
from nexusnotify.log.cursor import from_text
from nexusnotify_tools.chaos.scenario import load_scenario
from nexusnotify_tools.settings.loading import load
from tests.support import drain, virtual
from tests.surface import stored
from tests.surface.stored import SAMPLES


@virtual
async def test_a_cursor_with_each_optional_field(cluster) -> None:
    """It has five sources, a to e, of which b had ended and c was lost. None of them is here."""
    cursor, gaps = (SAMPLES / "cursor-1.txt").read_text().strip(), []
    receiver = cluster.receiver(await cluster.node())
    await drain(await receiver.subscribe("bus/*", start=cursor, on_gap=gaps.append), 60)
    missed = {(bytes.fromhex(gap.source)[:1], gap.first) for gap in gaps}
    assert missed >= {(b"a", 8), (b"d", 6), (b"e", 7)}
    assert b"b" not in dict(missed)


@virtual
async def test_a_cursor_with_journals(cluster) -> None:
    cursor, gaps = (SAMPLES / "cursor-2.txt").read_text().strip(), []
    assert from_text(cursor, 0.0) == stored.CURSOR
    receiver = cluster.receiver(await cluster.node())
    await drain(await receiver.subscribe("bus/*", start=cursor, on_gap=gaps.append), 60)
    missed = {(bytes.fromhex(gap.source)[:1], gap.first) for gap in gaps}
    assert missed == {(b"", 1), (b"a", 8), (b"e", 7)}


def test_a_pickled_notification_and_gap() -> None:
    loaded = pickle.loads((SAMPLES / "notification-1.pickle").read_bytes())
    assert loaded == [stored.NOTIFICATION, stored.GAP]


def test_a_settings_file_and_its_secret() -> None:
    settings = load({}, {}, str(SAMPLES / "settings-1.toml")).settings
    wanted = {
        "listen": ("tcp://127.0.0.1:8101", "http://127.0.0.1:8181"),
        "join": ("tcp://127.0.0.1:8100",),
        "advertise": ("tcp://127.0.0.1:9101",),
        **dict.fromkeys(("discovery", "multicast", "mdns", "insecure"), False),
        **dict.fromkeys(("compute", "behind_proxy"), True),
        "cluster": "depot",
        "secret": stored.SECRET,
        "max_ttl": 4,
        "max_fanout": 4,
        "memory_bytes": 2**31,
        "retention": 600,
        "lease": 20,
        "heartbeat": 1.5,
        "callback_hosts": ("localhost",),
        "http_names": ("depot.example",),
        "log_format": "json",
        "log_level": "info",
    }
    assert {key: getattr(settings, key) for key in wanted} == wanted


def test_a_chaos_scenario() -> None:
    path = SAMPLES / "scenario-1.txt"
    scenario = load_scenario(str(path))
    written = [" ".join(line.split()) for line in path.read_text().splitlines()[6:]]
    assert (len(scenario.layout), len(scenario.jobs)) == (3, 2)
    assert list(map(str, scenario.steps)) == written


def test_every_built_in_detector_has_a_sample() -> None:
    kinds = [getattr(spatial, name) for name in spatial.__all__ if name != "Detector"]
    built_in = {kind.__name__ for kind in kinds if issubclass(kind, spatial.Detector)}
    assert built_in == set(stored.DETECTORS)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", stored.DETECTORS)
@virtual
async def test_a_detector_carries_on_as_if_it_had_never_stopped(
    cluster, tmp_path, name, version
) -> None:
    async def after_the_save(before: range, checkpoint=None) -> list:
        node, detector = await cluster.node(join=()), stored.DETECTORS[name]()
        receiver = cluster.receiver(node)
        seen = await receiver.observe("floor", detector, checkpoint=checkpoint, on_gap=id)
        await stored.walk(cluster.source(node), before)
        await asyncio.sleep(0.9 if before else 0)  # recorded positions wait for a pause
        await drain(seen, 0.01)
        await stored.walk(cluster.source(node), stored.AFTER)
        await asyncio.sleep(0.9)
        found = await drain(seen, 0.01)
        await seen.finish()
        found += [one async for one in seen]
        return sorted(((one.time, one.key or "", one.data) for one in found), key=repr)

    path = shutil.copy(SAMPLES / f"observer-{version}.{name}.checkpoint", tmp_path)
    unbroken = await after_the_save(stored.BEFORE)
    assert await after_the_save(range(0), path) == unbroken
    assert await after_the_save(range(0)) != unbroken  # so the sample's state does count
