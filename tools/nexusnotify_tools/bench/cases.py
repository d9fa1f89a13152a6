"""The cases: what is sent, and through which systems."""

from dataclasses import dataclass

from nexusnotify_tools.bench.doors.csv_file import CsvLoop, PubFile
from nexusnotify_tools.bench.doors.fences import FENCES, NexusFences, ShapelyQuery
from nexusnotify_tools.bench.doors.posts import BarePosts, NexusPosts, as_json, as_soap
from nexusnotify_tools.bench.doors.query import NexusQuery, QueryLoop
from nexusnotify_tools.bench.doors.sse import BareStream, NexusStream
from nexusnotify_tools.bench.doors.zones import OBJECTS, NexusZones, ShapelyTest
from nexusnotify_tools.bench.systems import nexus
from nexusnotify_tools.bench.systems.base import Subject
from nexusnotify_tools.bench.systems.jetstream import JetStream
from nexusnotify_tools.bench.systems.mosquitto import Mosquitto
from nexusnotify_tools.bench.systems.nats_core import NatsCore
from nexusnotify_tools.bench.systems.zenoh_pubsub import Zenoh
from nexusnotify_tools.bench.workload import Workload

USUAL_BYTES = 1243


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    workload: Workload
    systems: tuple[Subject, ...]
    on_request: tuple[Subject, ...] = ()  # measured only if `--system` names them
    nodes: int = 1
    against: tuple[Subject, ...] = ()  # those of ours that count as peers here


OURS, ASYNC_FOR, TLS = nexus.Nexus(), nexus.NexusAsyncFor(), nexus.NexusWithTls()
_SYNC, _NATS, _BROKERS = nexus.NexusSync(), NatsCore(), (JetStream(), Mosquitto())
_ASYNC, _VARIANTS = (OURS, ASYNC_FOR), (ASYNC_FOR, TLS)


def _zenohs(tuning: str, mode: str = "client") -> tuple[Subject, ...]:
    """Neither kind of callback always wins, so both run."""
    return Zenoh(tuning, mode=mode), Zenoh(tuning, mode=mode, inline=True)


_READINGS = (OURS, *_zenohs("default"), _NATS)
_BYTES = (OURS, *_zenohs("rate"), _NATS)
_LATENCY = (OURS, Zenoh("default"), Zenoh("latency", inline=True), _NATS)

_POSITIONS = Workload(300_000, events=1000)
_USUAL = Workload(size_bytes=USUAL_BYTES)
_PACED = Workload(seconds=2, size_bytes=USUAL_BYTES, interval_s=1 / 1000)

_USUAL_CASES = (
    Case(
        "positions",
        "Positions on 1,000 events, to one wildcard subscription",
        _POSITIONS,
        (OURS, ASYNC_FOR, *_READINGS[1:]),
        (TLS,),
    ),
    Case(
        "own-events",
        "2,000 subscriptions, with an event each",
        Workload(150_000, events=2000, wildcards=0),
        _READINGS,
        _VARIANTS,
    ),
    Case(
        "fan-out",
        "50 subscriptions to everything",
        Workload(10_000, events=10, wildcards=50),
        _READINGS,
        _VARIANTS,
    ),
    Case(
        "many-sources",
        "200 connections, one notification at a time",
        Workload(60_000, events=200, sources=200),
        _READINGS,
        _VARIANTS,
    ),
    Case(
        "one-node",
        "Bytes through one node",
        _USUAL,
        (OURS, TLS, *_BYTES[1:], *_BROKERS),
        (ASYNC_FOR,),
    ),
    Case("two-nodes", "Bytes through two nodes", _USUAL, _BYTES, _VARIANTS, nodes=2),
    Case(
        "direct",
        "Bytes between embedded nodes",
        _USUAL,
        (nexus.NexusEmbedded(), *_zenohs("rate", "peer")),
        nodes=0,
    ),
    Case("sync", "Bytes between blocking clients", _USUAL, (_SYNC, *_ASYNC), against=_ASYNC),
    Case("latency", "Latency at 1,000 a second", _PACED, _LATENCY, (*_VARIANTS, *_BROKERS)),
    Case("file", "pub --file of a CSV", Workload(500_000), (PubFile(), CsvLoop())),
    Case(
        "http",
        "Single posts of JSON on 32 connections",
        Workload(16_000, events=32, sources=32),
        (NexusPosts(as_json), BarePosts(as_json)),
    ),
    Case(
        "sse",
        "A stream of server-sent events",
        Workload(100_000, events=1000),
        (NexusStream(), BareStream()),
    ),
    Case(
        "soap",
        "SOAP calls of 100 on 4 connections",
        Workload(40_000, events=32, sources=4),
        (NexusPosts(as_soap, 100), BarePosts(as_soap, 100)),
    ),
    Case(
        "zones",
        f"Zones, with {OBJECTS:,} moving objects",
        Workload(200_000),
        (NexusZones(), ShapelyTest()),
    ),
    Case(
        "fences",
        f"{FENCES:,} fences, with every position inside one",
        Workload(100_000),
        (NexusFences(), ShapelyQuery()),
    ),
    Case("query", "A windowed query", Workload(500_000), (NexusQuery(), QueryLoop())),
)
_FURTHER_CASES = (
    Case("small", "64 bytes", Workload(size_bytes=64), _BYTES, (*_VARIANTS, *_BROKERS)),
    Case("large", "64 KiB", Workload(size_bytes=2**16), _BYTES, (*_VARIANTS, *_BROKERS)),
    Case("latency-two-nodes", "Latency through two nodes", _PACED, _LATENCY, _VARIANTS, nodes=2),
    Case(
        "sync-positions",
        "Positions between blocking clients",
        _POSITIONS,
        (_SYNC, *_ASYNC),
        against=_ASYNC,
    ),
    Case(
        "soap-single",
        "Single SOAP calls on 32 connections",
        Workload(8000, events=32, sources=32),
        (NexusPosts(as_soap), BarePosts(as_soap)),
    ),
)
USUAL_CASES = tuple(case.name for case in _USUAL_CASES)
CASES = {case.name: case for case in (*_USUAL_CASES, *_FURTHER_CASES)}
FAMILIES = tuple(
    dict.fromkeys(one.family for case in CASES.values() for one in case.systems + case.on_request)
)
