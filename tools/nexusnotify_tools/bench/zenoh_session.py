"""Opens Zenoh sessions. As a program it is a router, which takes a tuning and endpoints."""

import json
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nexusnotify_tools.processes import follow_parent

if TYPE_CHECKING:
    import zenoh

_OFF = {"enabled": False}
# Every session on a path must have the same.
_TUNINGS: dict[str, dict[str, Any]] = {
    "default": {},
    # The larger buffers double the rate of large messages.
    "rate": {"link": {"rx": {"buffer_size": 2**24}, "tx": {"queue": {"size": {"data": 16}}}}},
    "latency": {"unicast": {"lowlatency": True, "qos": _OFF}},
}


def open_session(
    mode: str, tuning: str, *, listen: Sequence[str] = (), connect: Sequence[str] = ()
) -> "zenoh.Session":
    """It uses the given TCP endpoints and nothing else, as the other systems do."""
    import zenoh

    config = {
        "mode": mode,
        "listen": {"endpoints": listen},
        "connect": {"endpoints": connect},
        "scouting": {"multicast": _OFF, "gossip": _OFF},
        "transport": {"shared_memory": _OFF, **_TUNINGS[tuning]},
    }
    return zenoh.open(zenoh.Config.from_json5(json.dumps(config)))


if __name__ == "__main__":
    follow_parent()
    tuning, own, *others = sys.argv[1:]
    with open_session("router", tuning, listen=[own], connect=others):
        print("ready", flush=True)
        threading.Event().wait()
