"""The systems that are measured. To add one, write a `System` and list it here."""

from nexusnotify.security.authority import new_secret
from nexusnotify_tools.bench.systems.base import System
from nexusnotify_tools.bench.systems.nats_core import NatsCore
from nexusnotify_tools.bench.systems.nexus import Nexus
from nexusnotify_tools.bench.systems.soap import ForeignCalls, OverSoap, SoapTransport

OURS: System = Nexus("NexusNotify")
OURS_WITH_TLS: System = Nexus("NexusNotify with TLS", new_secret())
PEERS: tuple[System, ...] = (NatsCore(),)
OVER_SOAP: tuple[OverSoap, ...] = (
    SoapTransport("SOAP transport"),
    ForeignCalls("Batched foreign calls", batch=100, share=1 / 40),
    ForeignCalls("Single foreign calls", batch=1, share=1 / 200),
)
BY_NAME = {system.name: system for system in (OURS, OURS_WITH_TLS, *OVER_SOAP, *PEERS)}
