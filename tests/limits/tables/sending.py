"""docs/limits.md, "What you send", and the limits of tokens, units, predictors and metadata."""

from functools import reduce

from nexusnotify import NotificationNode, Tolerance
from nexusnotify.limits import KIB, MIB
from nexusnotify.log.cursor import Cursor, Place, to_text
from nexusnotify.security.tokens import issue_token, read_token
from nexusnotify.units.conversion import checked_units
from nexusnotify.wire.metadata import Entry, check_entry
from tests.limits.limit import Limit


def sent(publish=lambda _: {}, subscribe=lambda _: {}, source=lambda _: {}):
    """An attempt that must end in a delivery. Each function gives arguments for a size."""

    async def attempt(cluster, node, size):
        wanted = {"pattern": "**", **subscribe(size)}
        given = {"event": "e", "data": {"f0": 1}, **publish(size)}
        subscription = await cluster.receiver(node).subscribe(**wanted)
        await cluster.source(node, **source(size)).publish(**given)
        assert (await subscription.receive(timeout=60)).data == given["data"]

    return attempt


def _nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 1)


def _cursor(count):
    return to_text(Cursor({number.to_bytes(16): Place(1) for number in range(count)}, time=2e9), 0)


def _fields(value, count):
    return {f"f{number}": value for number in range(count)}


def _urls(count):
    return [f"memory://{number}" for number in range(count)]


def _token(count):
    read_token(issue_token("ab" * 32, publish=[f"{n:0100}" for n in range(count)], ttl_s=60))


async def _urls_of_a_client(cluster, node, count):
    await cluster.receiver([*node.urls, *_urls(count - 1)]).subscribe("e")


async def _long_url(cluster, _, size):
    node = await cluster.node(listen="memory://".ljust(size, "x"))
    await cluster.receiver(node).subscribe("e")


async def _cluster_name(cluster, _, size):
    node = await cluster.node(cluster="c" * size, join=())
    await cluster.receiver(node, cluster="c" * size).subscribe("e")


_BIG = 100 * MIB
LIMITS = {
    "event id": Limit(sent(lambda n: {"event": "e" * n}), 1024, _BIG, "1,024"),
    "pattern": Limit(sent(subscribe=lambda n: {"pattern": ["e", "p" * n]}), 1024, _BIG, "1,024"),
    "key": Limit(sent(lambda n: {"key": "k" * n}), 1024, _BIG, "1,024"),
    "bytes": Limit(sent(lambda n: {"data": bytes(n)}), MIB, _BIG, "1 MiB"),
    "items": Limit(sent(lambda n: {"data": [0] * n}), MIB, 20 * MIB, "1 MiB"),
    "repeated text": Limit(sent(lambda n: {"data": ["t" * 100_000] * n}), 10, 100_000, "1 MiB"),
    "repeated field": Limit(
        sent(lambda n: {"data": _fields("t" * 100_000, n)}), 10, 100_000, "1 MiB"
    ),
    "depth": Limit(sent(lambda n: {"data": _nested(n)}), 255, 100_000, "limit is 255"),
    "headers": Limit(sent(lambda n: {"headers": {"h": "v" * n}}), 16 * KIB - 7, _BIG, "16,384"),
    "many headers": Limit(sent(lambda n: {"headers": _fields("", n)}), 1500, 10**6, "16 KiB"),
    "source name": Limit(sent(source=lambda n: {"name": "n" * n}), 255, _BIG, "255"),
    "cluster name": Limit(_cluster_name, 255, _BIG, "255"),
    "patterns": Limit(
        sent(subscribe=lambda n: {"pattern": ["e", *(f"{i}/*" for i in range(n - 1))]}),
        *(1000, 10**6, "1,000"),
    ),
    "shards": Limit(
        sent(lambda _: {"key": ""}, lambda n: {"shard": (0, n)}), 10**6, 10**30, "1,000,000"
    ),
    "cursor": Limit(sent(subscribe=lambda n: {"start": _cursor(n)}), 100_000, 400_000, "100,000"),
    "hold": Limit(sent(source=lambda n: {"hold": n}), 3600, 10**5000, "3600"),
    "most buffer": Limit(sent(source=lambda n: {"buffer_bytes": n}), 2**40, 10**5000, "1 TiB"),
    "least buffer": Limit(sent(source=lambda n: {"buffer_bytes": n}), KIB, 1, "1 KiB"),
    "a client's URLs": Limit(_urls_of_a_client, 1000, 10**6, "1,000"),
    "a node's URLs": Limit(lambda n: NotificationNode(join=_urls(n)), 1000, 10**6, "1,000"),
    "URL": Limit(_long_url, 512, _BIG, "512"),
    "units": Limit(lambda n: checked_units(_fields("m", n)), 100, 10**6, "100"),
    "unit's field": Limit(lambda n: checked_units({"f" * n: "m"}), 255, _BIG, "255"),
    "unit's exponent": Limit(lambda n: checked_units({"f": f"m**{n}"}), 9, 10**100, "-9 to 9"),
    "tolerances": Limit(
        sent(subscribe=lambda n: {"tolerance": _fields(Tolerance(1), n)}), 100, 10**6, "100"
    ),
    "token": Limit(_token, 50, 1000, "8 KiB"),
    "entry": Limit(lambda n: check_entry(Entry("n", (1,), bytes(n))), 3 * MIB, _BIG, "3 MiB"),
}
