"""The clocks that a seed gives its hosts."""

import random

from nexusnotify_tools.sim.clock import WALL_START, Clock
from nexusnotify_tools.sim.world import World

_TICKS_S = (0.0, 0.001, 0.001, 0.004, 0.010, 0.016, 0.016)  # uvloop has 1 ms, and Windows 16
_WALL_CLOCKS = ("right", "right", "1970", "restored", "ahead")
_ERRORS_S = (2, 60, 3600, 400 * 86400)


class HostClocks:
    """A host keeps its kind of clock when its process is started again."""

    def __init__(self, world: World, *, nodes_are_right: bool) -> None:
        self._world = world
        self._rng = random.Random(world.rng.getrandbits(64))
        self._nodes_are_right = nodes_are_right
        self._drawn: dict[str, tuple[float, str, float]] = {}

    def __call__(self, name: str) -> Clock:
        rng, world = self._rng, self._world
        drawn = rng.choice(_TICKS_S), rng.choice(_WALL_CLOCKS), rng.choice(_ERRORS_S)
        tick_s, kind, error_s = self._drawn.setdefault(name, drawn)
        true_time, before = WALL_START + world.now, world.processes.get(name)
        if kind == "right" or (self._nodes_are_right and name in world.cluster.nodes):
            error_s = 0.0
        elif kind == "1970":
            # To a node with a disk, a clock that has leapt ahead looks like a long time down.
            error_s = (30 if name in world.cluster.disks else rng.uniform(1, 60)) - true_time
        elif kind == "restored":
            error_s = before.last_wall_time - true_time if before else -error_s
        return Clock(tick_s, rng.uniform(-tick_s, tick_s), error_s)
