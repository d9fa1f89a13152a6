"""A cluster of real registers on an in-memory network, in virtual time."""

import asyncio
import functools
import random
import selectors
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, ParamSpec

from nexusnotify_overlay.ids import REPLICAS, key_of
from nexusnotify_overlay.messages import Request, decode_request
from nexusnotify_overlay.ports import (
    ID_BYTES,
    MAX_PAYLOAD_BYTES,
    Contact,
    UnreachableError,
)
from nexusnotify_overlay.register import AdvertisementRegister
from nexusnotify_overlay.tasks import now

P = ParamSpec("P")

LEASE_S = 15.0
LATENCY_S = 0.001
SILENCE_S = 3.0  # how long a host takes to give up on a silent node


class _SkippingSelector(selectors.SelectSelector):
    clock = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        assert timeout is not None, "every task is waiting, and no timer is set"
        self.clock += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer instead of waiting for it."""

    def __init__(self) -> None:
        self._skipper = _SkippingSelector()
        super().__init__(self._skipper)

    def time(self) -> float:
        return self._skipper.clock


def in_virtual_time(test: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """Run an async test on a `VirtualLoop`, and fail it if a background task raised."""

    @functools.wraps(test)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        errors: list[dict[str, Any]] = []
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.get_loop().set_exception_handler(lambda _, context: errors.append(context))
            try:
                runner.run(test(*args, **kwargs))
            finally:
                if errors:
                    raise AssertionError(errors[0]["message"]) from errors[0].get("exception")

    return run


async def until(condition: Callable[[], object], within_s: float) -> None:
    deadline = now() + within_s
    while not condition():
        assert now() < deadline, f"still not so after {within_s} s"
        await asyncio.sleep(within_s / 20)


class Host:
    """One node: a register, and the `Network` that it is given."""

    def __init__(self, cluster: "Cluster", contact: Contact, seeds: Sequence[str]) -> None:
        self.cluster = cluster
        self.contact = contact
        self.alive = True
        self.sent = 0
        self.links: dict[Host, float] = {}  # when each was last used
        # What `owners` gave at each call of `on_owners`.
        self.views: list[tuple[str, dict[bytes, bytes]]] = []
        self.register = AdvertisementRegister(
            contact,
            self,
            seeds=seeds,
            rng=random.Random(cluster.rng.random()),
            lease_s=LEASE_S,
            on_owners=lambda name: self.views.append((name, self.owners(name))),
        )

    def owners(self, name: str) -> dict[bytes, bytes]:
        return {record.owner.id: record.value for record in self.register.owners(name)}

    async def request(self, peer: Contact, payload: bytes, *, passing: bool = False) -> bytes:
        assert peer.id != self.contact.id, "a node must call itself directly"
        target = await self._reach(peer.urls[0] if peer.urls else "")
        if target.contact.id != peer.id:
            raise UnreachableError("another node listens there")
        if self.cluster.drops and self.cluster.drops(self, target, decode_request(payload)):
            raise UnreachableError("dropped")
        answer = target.register.handle(self.contact, payload)
        assert max(len(payload), len(answer)) <= MAX_PAYLOAD_BYTES
        self.cluster.trace = hash((self.cluster.trace, now(), int.from_bytes(answer[:64])))
        await asyncio.sleep(self.cluster.latency_s())
        return answer

    async def greet(self, url: str) -> Contact:
        return (await self._reach(url)).contact

    async def _reach(self, url: str) -> "Host":
        assert self.alive, "a stopped node must send nothing"
        self.sent += 1
        await asyncio.sleep(self.cluster.latency_s())
        target = self.cluster.listeners.get(url)
        if target is None:
            raise UnreachableError("refused")
        if (self, target) in self.cluster.cuts:
            await asyncio.sleep(SILENCE_S)
            raise UnreachableError("silent")
        is_new = target not in self.links
        self.links[target] = target.links[self] = now()
        if is_new:
            self.register.peer_seen(target.contact)
            target.register.peer_seen(self.contact)
        return target

    def break_link(self, other: "Host") -> None:
        if now() - self.links.pop(other, float("-inf")) < 30:  # else it was closed as idle
            self.register.peer_lost(other.contact.id)


class Cluster:
    def __init__(self, seed: int = 0) -> None:
        self.rng = random.Random(seed)
        self.hosts: list[Host] = []
        self.listeners: dict[str, Host] = {}
        self.cuts: set[tuple[Host, Host]] = set()  # requests from the first to the second vanish
        self.drops: Callable[[Host, Host, Request], bool] | None = None
        self.latency_s: Callable[[], float] = lambda: LATENCY_S
        self.trace = 0  # a hash of every answer and its time
        self._created = 0

    @classmethod
    async def of(cls, size: int, seed: int = 0) -> "Cluster":
        cluster = cls(seed)
        for _ in range(size):
            await cluster.join()
        return cluster

    def create(
        self, seeds: Sequence[str] = (), urls: tuple[str, ...] | None = None, node_id: bytes = b""
    ) -> Host:
        self._created += 1
        urls = (f"fake://{self._created}",) if urls is None else urls
        host = Host(self, Contact(node_id or self.rng.randbytes(ID_BYTES), urls), seeds)
        self.hosts.append(host)
        self.listeners.update(dict.fromkeys(urls, host))
        return host

    async def join(self, urls: tuple[str, ...] | None = None) -> Host:
        seeds = [self.rng.choice(list(self.listeners))] if self.listeners else []
        host = self.create(seeds, urls)
        await host.register.start()
        return host

    def crash(self, host: Host) -> None:
        host.register.abort()
        host.alive = False
        self.hosts.remove(host)
        for url in host.contact.urls:
            del self.listeners[url]
        for other in self.hosts:
            other.break_link(host)

    async def leave(self, host: Host) -> None:
        await host.register.close()
        host.links.clear()
        for other in self.hosts:
            other.links.pop(host, None)  # so only its farewell can have told them
        self.crash(host)

    def partition(self, side: Sequence[Host]) -> None:
        for one in side:
            for other in self.hosts:
                if other not in side:
                    self.cut(one, other)
                    self.cut(other, one)

    def cut(self, source: Host, target: Host) -> None:
        def notice() -> None:
            if (source, target) in self.cuts:
                source.break_link(target)

        self.cuts.add((source, target))
        if target in source.links:
            asyncio.get_running_loop().call_later(SILENCE_S, notice)

    def heal(self) -> None:
        self.cuts.clear()

    def nearest(self, name: str, among: Iterable[Host] | None = None) -> list[Host]:
        key = key_of(name)
        hosts = [host for host in among or self.hosts if host.contact.urls]
        return sorted(hosts, key=lambda host: int.from_bytes(host.contact.id) ^ key)[:REPLICAS]

    def outsiders(self, name: str) -> list[Host]:
        replicas = self.nearest(name)
        return [host for host in self.hosts if host not in replicas]

    def stores_exactly(self, names: Iterable[str]) -> bool:
        """Whether these names are on their five nearest nodes, and nothing else is anywhere."""
        expected: dict[Host, set[str]] = {host: set() for host in self.hosts}
        for name in names:
            for host in self.nearest(name):
                expected[host].add(name)
        return all(set(host.register.stored()) == held for host, held in expected.items())

    def all_acquainted(self) -> bool:
        everyone = {host.contact for host in self.hosts}
        return all({host.contact, *host.register.peers()} == everyone for host in self.hosts)

    def total(self, statistic: str) -> int:
        return sum(host.register.stats()[statistic] for host in self.hosts)

    def sent(self) -> int:
        return sum(host.sent for host in self.hosts)
