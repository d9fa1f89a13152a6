"""The systems that are measured. To add one, write a `System` and list it here."""

from nexusnotify_tools.bench.systems.base import System
from nexusnotify_tools.bench.systems.jetstream import JetStream
from nexusnotify_tools.bench.systems.mosquitto import Mosquitto
from nexusnotify_tools.bench.systems.nats_core import NatsCore, NatsRecords
from nexusnotify_tools.bench.systems.nexus import Nexus, NexusEmbedded, NexusRecords, NexusWithTls
from nexusnotify_tools.bench.systems.nexus_crowded import NexusCrowded
from nexusnotify_tools.bench.systems.nexus_sync import NexusSync
from nexusnotify_tools.bench.systems.soap import ForeignCalls, OverSoap, SoapTransport
from nexusnotify_tools.bench.systems.zenoh_pubsub import Zenoh, ZenohLowLatency, ZenohPeers

OURS = Nexus("NexusNotify")
OURS_WITH_TLS = NexusWithTls("NexusNotify with TLS")
OURS_EMBEDDED = NexusEmbedded("NexusNotify embedded")
OURS_RECORDS = NexusRecords("NexusNotify with dicts")
OURS_SYNC = NexusSync("nexusnotify.sync")
OURS_CROWDED = NexusCrowded(100_000)
OVER_SOAP: tuple[OverSoap, ...] = (
    SoapTransport("SOAP transport"),
    ForeignCalls("Batched foreign calls", batch=100, share=1 / 40),
    ForeignCalls("Single foreign calls", batch=1, share=1 / 200),
)
ZENOH = Zenoh()
ZENOH_LOW_LATENCY = ZenohLowLatency()
ZENOH_PEERS = ZenohPeers()
NATS = NatsCore()
NATS_RECORDS = NatsRecords()
JETSTREAM = JetStream("NATS JetStream", window=4000)  # its default
JETSTREAM_NARROW = JetStream("NATS JetStream, window 256", window=256)
MOSQUITTO = Mosquitto()

PEERS: tuple[System, ...] = (
    ZENOH,
    ZENOH_LOW_LATENCY,
    ZENOH_PEERS,
    NATS,
    NATS_RECORDS,
    JETSTREAM,
    JETSTREAM_NARROW,
    MOSQUITTO,
)
_OURS = (OURS, OURS_WITH_TLS, OURS_EMBEDDED, OURS_RECORDS, OURS_SYNC, OURS_CROWDED, *OVER_SOAP)
BY_NAME: dict[str, System] = {system.name: system for system in (*_OURS, *PEERS)}
FAMILIES = tuple(dict.fromkeys(system.family for system in BY_NAME.values()))
