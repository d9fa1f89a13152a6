"""A shopping mall: sensors report floor cells and visitors, whose wishes keep changing."""

import random
from dataclasses import dataclass
from time import perf_counter

from nexusnotify_tools.bench.scale.finding import MB, Finding, under
from nexusnotify_tools.bench.scale.outcome import percentile_ms
from nexusnotify_tools.bench.scale.script import Change, Client, Script
from nexusnotify_tools.bench.scale.stage import staged

# When a change's new event is published. The first races with `subscribe`.
_AFTER_CHANGE_S = (0, 0.01, 0.1, 1)
_SEED = 1


@dataclass(frozen=True)
class Mall:
    seconds: float = 600
    nodes: int = 5
    sources: int = 20
    visitors: int = 1500
    events_each: int = 35
    cells: int = 80_000
    rate: int = 2000
    change_rate: int = 20


async def mall(case: str, size: Mall) -> list[Finding]:
    script = mall_script(size)
    # The receiver of the whole floor is a program of its own.
    async with staged(
        script, size.nodes, [range(size.visitors), range(size.visitors, size.visitors + 1)]
    ) as stage:
        start = perf_counter()
        await stage.advertise()
        await stage.subscribe()
        opening_s = perf_counter() - start
        before = stage.processor_s()
        outcome = await stage.play()
        used_s = [new - old for old, new in zip(before, stage.processor_s(), strict=True)]
        resident_bytes = max(stage.resident_bytes())
    delays_s, changes_s = outcome.delays_s, outcome.changes_s
    each_us = sum(used_s) / len(script.notifications) * 1e6
    return [
        *outcome.findings(case),
        Finding(case, "owed to new subscriptions", outcome.owed_to_changed, "notifications"),
        Finding(case, "median latency", percentile_ms(delays_s, 50), "ms"),
        under(case, "99th percentile", percentile_ms(delays_s, 99), "ms", 50),
        Finding(case, "longest latency", percentile_ms(delays_s, 100), "ms"),
        Finding(case, "subscriptions changed", len(changes_s), ""),
        Finding(case, "99th percentile of a change", percentile_ms(changes_s, 99), "ms"),
        Finding(case, "advertising and subscribing", opening_s, "s"),
        Finding(case, "busiest node", max(used_s) / size.seconds * 100, "% of a core"),
        Finding(case, "nodes' processor time per notification", each_us, "µs"),
        Finding(case, "largest node", resident_bytes / MB, "MB"),
    ]


def mall_script(size: Mall) -> Script:
    rng = random.Random(_SEED)
    cells = [(n * size.sources // size.cells, f"floor/{n}") for n in range(size.cells)]
    wishes = [
        [(rng.randrange(size.sources), f"visitor/{v}/{n}") for n in range(size.events_each)]
        for v in range(size.visitors)
    ]
    sources = [Client(n % size.nodes, []) for n in range(size.sources)]
    for source, event in cells + [wish for own in wishes for wish in own]:
        sources[source].names.append(event)
    receivers = [Client(v % size.nodes, [e for _, e in own]) for v, own in enumerate(wishes)]
    receivers.append(Client(0, [event for _, event in cells]))
    script = Script(sources, receivers, [], 1 / size.rate)

    planned: dict[int, tuple[int, str]] = {}
    for number in range(round(size.seconds * size.rate)):
        if number * size.change_rate >= len(script.changes) * size.rate:
            visitor, slot = rng.randrange(size.visitors), rng.randrange(size.events_each)
            _, old = wishes[visitor][slot]
            new = f"visitor/{visitor}/{size.events_each + len(script.changes)}"
            wishes[visitor][slot] = rng.randrange(size.sources), new
            script.changes.append(Change(number / size.rate, visitor, old, new))
            for after_s in _AFTER_CHANGE_S:
                turn = number + round(after_s * size.rate)
                while turn in planned:
                    turn += 1
                planned[turn] = wishes[visitor][slot]
        usual = rng.choice(cells if number % 2 else rng.choice(wishes))
        script.notifications.append(planned.pop(number, usual))
    return script
