"""One event, with many receivers behind many nodes."""

from typing import Any

from nexusnotify_tools.bench.scale.finding import Finding
from nexusnotify_tools.bench.scale.outcome import percentile_ms
from nexusnotify_tools.bench.scale.script import SIZE_BYTES, Client, Script
from nexusnotify_tools.bench.scale.stage import staged

_EVENT = "crowd/news"
_MOST_COPIES = 8


async def crowd(
    nodes: int = 20, receivers: int = 5000, count: int = 200, rate: float = 2, workers: int = 4
) -> list[Finding]:
    """The source has a further node to itself."""
    script = Script(
        [Client(nodes, [_EVENT])],
        [Client(n % nodes, [_EVENT]) for n in range(receivers)],
        [(0, _EVENT)] * count,
        1 / rate,
    )
    shares = [range(n, receivers, workers) for n in range(workers)]
    async with staged(script, nodes + 1, shares) as stage:
        await stage.advertise()
        await stage.subscribe()
        before = await stage.statuses()
        outcome = await stage.play()
        statuses = list(zip(before, await stage.statuses(), strict=True))
    copies = max(_forwarded(new) - _forwarded(old) for old, new in statuses) / count
    by_bytes = max(_bytes_to_nodes(old, new) for old, new in statuses) / (count * SIZE_BYTES)
    target = f"at most {_MOST_COPIES}"
    return [
        *outcome.findings("crowd"),
        Finding("crowd", "most sent to nodes", copies, "copies", target, copies <= _MOST_COPIES),
        Finding("crowd", "the same, by all bytes on links", by_bytes, "copies"),
        Finding("crowd", "median latency", percentile_ms(outcome.delays_s, 50), "ms"),
        Finding("crowd", "99th percentile", percentile_ms(outcome.delays_s, 99), "ms"),
    ]


def _forwarded(status: dict[str, Any]) -> int:
    return int(status["totals"]["forwarded"])


def _bytes_to_nodes(old: dict[str, Any], new: dict[str, Any]) -> int:
    # Peer by peer, since an idle link may have closed in between.
    earlier = _sent_by_peer(old)
    return sum(max(0, sent - earlier.get(peer, 0)) for peer, sent in _sent_by_peer(new).items())


def _sent_by_peer(status: dict[str, Any]) -> dict[str, int]:
    sent: dict[str, int] = {}
    for link in status["links"]:
        if link["role"] == "node":
            sent[link["id"]] = sent.get(link["id"], 0) + link["sent_bytes"]
    return sent
