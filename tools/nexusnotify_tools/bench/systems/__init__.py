"""The systems that are measured. To add one, write a `System` and list it here."""

from nexusnotify.security.authority import new_secret
from nexusnotify_tools.bench.systems.base import System
from nexusnotify_tools.bench.systems.nats_core import NatsCore
from nexusnotify_tools.bench.systems.nexus import Nexus

OURS: System = Nexus("NexusNotify")
OURS_WITH_TLS: System = Nexus("NexusNotify with TLS", new_secret())
PEERS: tuple[System, ...] = (NatsCore(),)
BY_NAME = {system.name: system for system in (OURS, OURS_WITH_TLS, *PEERS)}
