"""When a claim counts as placed, and waiting for that."""

import asyncio

from nexusnotify_overlay.backlog import release_if_empty
from nexusnotify_overlay.lease import UNSENT, Claim, Lateness


def confirmed_revision(claim: Claim) -> int:
    """The newest revision that the claim's reachable replicas have confirmed, if above zero.

    A racing put and watch are sure to meet if each reaches a majority of the replicas. So with
    a majority it is enough that the rest are late; without one they must be silent.
    """
    revisions = [lease.claims.get(claim, UNSENT) for lease in claim.replicas]
    if not revisions:
        return UNSENT
    newest = max(revisions)
    excused = Lateness.LATE if 2 * revisions.count(newest) > len(revisions) else Lateness.SILENT
    for revision, lease in zip(revisions, claim.replicas, strict=True):
        if revision < newest and lease.lateness < excused:
            return min(revisions)
    return newest


class Settlement:
    def __init__(self) -> None:
        self._waiters: dict[Claim, list[asyncio.Future[None]]] = {}
        self.stopped = False

    def awaited(self) -> list[Claim]:
        return list(self._waiters)

    def settle(self, claim: Claim, revision: int) -> None:
        if revision > claim.settled:
            claim.settled = revision
            self._release(claim)

    async def wait(self, claim: Claim, revision: int) -> None:
        """Wait until the claim has settled at `revision`, suspending only if it has not."""
        if claim.settled < revision and claim.replicas:
            self.settle(claim, confirmed_revision(claim))  # a replica may have gone late
        while claim.settled < revision and not self.stopped:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.setdefault(claim, []).append(waiter)
            await waiter

    def stop(self) -> None:
        """Let everyone who waits, or ever will, return."""
        self.stopped = True
        for claim in self.awaited():
            self._release(claim)

    def _release(self, claim: Claim) -> None:
        for waiter in self._waiters.pop(claim, ()):
            if not waiter.done():
                waiter.set_result(None)
        release_if_empty(self._waiters)
