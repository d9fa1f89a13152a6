"""The cases: what is sent, through which systems, and what NexusNotify aims for."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from nexusnotify_tools.bench import systems
from nexusnotify_tools.bench.systems import JETSTREAM, MOSQUITTO, NATS, OURS, OURS_WITH_TLS, ZENOH
from nexusnotify_tools.bench.systems.base import System
from nexusnotify_tools.bench.workload import Workload

USUAL_BYTES = 1243
MAX_SUBSCRIPTION_BYTES = 2000
_USUAL = Workload(USUAL_BYTES)


class Entry(NamedTuple):
    system: System
    nodes: int = 1


class Target(NamedTuple):
    """A figure of the case's first entry, over that of the best other entry of a family."""

    family: str
    bound: Literal["at least", "at most", "below", ""] = ""  # none: it is only reported
    ratio: float = 1
    figure: Literal["rate", "p50", "p99"] = "rate"


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    entries: tuple[Entry, ...]
    targets: tuple[Target, ...] = ()
    workload: Workload = _USUAL


def _through(nodes: int, *chosen: System) -> tuple[Entry, ...]:
    return tuple(Entry(system, nodes) for system in chosen)


_RATE_TARGETS = (
    Target("zenoh", "at least", 1),
    Target("nats", "at least", 2),
    Target("jetstream", "at least", 8),
)
# Three runs leave 140 samples above the 99th percentile, and 14 above the 99.9th.
_PACED = Workload(USUAL_BYTES, seconds=5, interval_s=1 / 1000)
_PEERS = (ZENOH, NATS, JETSTREAM, MOSQUITTO)
# Neither setting of these always wins, so both run, and a target is judged against the better.
_JETSTREAMS = (JETSTREAM, systems.JETSTREAM_NARROW)
_ZENOHS = (ZENOH, systems.ZENOH_LOW_LATENCY)

_CASES = (
    Case(
        "one-node",
        "One node",
        _through(1, OURS, OURS_WITH_TLS, ZENOH, NATS, *_JETSTREAMS, MOSQUITTO),
        _RATE_TARGETS,
    ),
    Case(
        "two-nodes",
        "Two nodes",
        (*_through(2, OURS, OURS_WITH_TLS, ZENOH, NATS), *_through(1, *_JETSTREAMS)),
        _RATE_TARGETS,
    ),
    Case(
        "direct",
        "Two embedded nodes",
        (
            *_through(0, systems.OURS_EMBEDDED, systems.ZENOH_PEERS),
            *_through(1, NATS, *_JETSTREAMS),
        ),
        _RATE_TARGETS,
    ),
    Case(
        "small",
        "64 bytes",
        _through(1, OURS, *_PEERS),
        (Target("zenoh", "at least", 1),),
        Workload(64),
    ),
    Case(
        "large",
        "64 KiB",
        _through(1, OURS, *_PEERS),
        (Target("nats", "at least", 1), Target("zenoh")),
        Workload(64 * 1024),
    ),
    Case(
        "dicts",
        "Ten-field dicts over 1,000 events",
        _through(1, systems.OURS_RECORDS, systems.NATS_RECORDS),
        (Target("nats", "at least", 2),),
    ),
    Case(
        "sync",
        "Blocking clients",
        _through(1, systems.OURS_SYNC, NATS),
        (Target("nats", "at least", 1),),
    ),
    Case(
        "subscriptions",
        "Unrelated subscriptions",
        _through(1, systems.OURS_CROWDED, OURS),
        (Target("nexusnotify", "at least", 0.8),),
    ),
    Case(
        "latency",
        "Latency at 1,000 a second, one node",
        _through(1, OURS, OURS_WITH_TLS, *_ZENOHS, NATS, JETSTREAM, MOSQUITTO),
        (Target("zenoh", "below", 1, "p50"), Target("nats", "at most", 1, "p99")),
        _PACED,
    ),
    Case(
        "latency-two-nodes",
        "Latency at 1,000 a second, two nodes",
        _through(2, OURS, OURS_WITH_TLS, *_ZENOHS, NATS),
        workload=_PACED,
    ),
)
CASES = {case.name: case for case in _CASES}
