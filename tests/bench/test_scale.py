"""The scale cases at tiny sizes. Counts and shape only: speed depends on the machine."""

from collections import Counter
from collections.abc import Iterable

import pytest

from nexusnotify import NexusNotifyError
from nexusnotify_tools.bench.overlay_scale import EXACT, LOGARITHMIC
from nexusnotify_tools.bench.scale import Finding, stage
from nexusnotify_tools.bench.scale.crowd import crowd
from nexusnotify_tools.bench.scale.events import events
from nexusnotify_tools.bench.scale.fences import fences
from nexusnotify_tools.bench.scale.growth import growth
from nexusnotify_tools.bench.scale.mall import Mall, mall, mall_script
from nexusnotify_tools.bench.scale.overlay import overlay_findings
from nexusnotify_tools.bench.scale.script import Client
from nexusnotify_tools.bench.scale.speakers import Speakers
from nexusnotify_tools.bench.scale.stored import stored
from nexusnotify_tools.bench.workers import worker


def kept_promise(findings: Iterable[Finding]) -> dict[str, float]:
    by_figure = {one.figure: one for one in findings}
    for figure in ("delivered", "repeated or out of order", "gaps"):
        assert by_figure[figure].met, by_figure[figure]
    return {figure: one.value for figure, one in by_figure.items()}


async def test_a_crowd_gets_everything_from_one_copy_for_each_node() -> None:
    figures = kept_promise(await crowd(nodes=2, receivers=7, count=20, rate=1000, workers=2))
    assert figures["delivered"] == 7 * 20
    assert figures["most sent to nodes"] == 2
    assert figures["the same, by all bytes on links"] >= 2


async def test_what_arrives_after_the_first_count_is_waited_for(monkeypatch) -> None:
    early = iter([True, False])
    really_heard = stage.Stage._heard

    async def heard(self):
        found = await really_heard(self)
        if next(early):
            del found[0].takers[-1], found[0].numbers[-1], found[0].times[-1]
        return found

    monkeypatch.setattr(stage.Stage, "_heard", heard)
    monkeypatch.setattr(stage, "_SILENCE_S", 0.01)
    figures = kept_promise(await crowd(nodes=1, receivers=1, count=3, rate=1000, workers=1))
    assert figures["delivered"] == 3


async def test_events_are_stored_and_found_from_another_node() -> None:
    figures = kept_promise(await events(nodes=2, count=50, idle_s=0.01))
    assert (figures["stored"], figures["delivered"]) == (100, 50)


async def test_a_restarted_node_answers_about_what_it_has_stored() -> None:
    figures = {one.figure: one for one in await stored(objects=400, minutes=70)}
    assert (figures["delivered"].value, figures["delivered"].met) == (9 * 61, True)
    assert figures["objects in a circle"].value > 1


async def test_a_mall_delivers_while_subscriptions_change() -> None:
    size = Mall(0.5, nodes=2, sources=3, visitors=4, events_each=3, cells=20, rate=200)
    figures = kept_promise(await mall("mall", size))
    assert figures["subscriptions changed"] == 10


async def test_growth_plays_the_usual_number_and_ten_times_that() -> None:
    assert kept_promise(await growth({"source": 2}))["delivered"] == (2 + 20) * 10


async def test_fences_get_the_positions_that_shapely_finds_in_them() -> None:
    found = {one.figure: one for one in await fences("fences", 30, 1, positions=500, paced=10)}
    assert found["delivered"].met
    assert 110 < found["delivered"].value < 200
    assert found["gaps"].value == 0


def test_the_mall_has_the_stated_mix_and_publishes_every_new_event() -> None:
    script = mall_script(Mall(seconds=5))
    assert sum(len(one.names) for one in script.receivers) == 1500 * 35 + 80_000
    assert (len(script.notifications), len(script.changes)) == (10_000, 100)
    published = Counter(event for _, event in script.notifications)
    cells = sum(count for event, count in published.items() if event.startswith("floor/"))
    assert 4700 < cells <= 5000
    assert all(published[change.new] >= 4 for change in script.changes if change.due_s < 3.9)


def test_the_overlay_is_judged_on_exactness_and_on_growth() -> None:
    slow, fast = LOGARITHMIC[:2]
    measured = {
        nodes: [(EXACT, exact, "%"), (slow, digits, ""), (fast, float(nodes), "")]
        for nodes, exact, digits in [(10, 100.0, 1.0), (100, 99.5, 2.0), (1000, 100.0, 3.0)]
    }
    verdicts = [one.met for one in overlay_findings(measured)]
    assert verdicts == [True, False, True, None, None, True, None, None, False]


async def test_a_workers_error_reaches_the_caller() -> None:
    async with worker(Speakers) as one:
        with pytest.raises(NexusNotifyError, match="InvalidEvent"):
            await one.call(Speakers.advertise, ["tcp://127.0.0.1:1"], [Client(0, ["a/*"])])
