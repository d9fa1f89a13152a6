"""How much work strangers may cause."""

from nexusnotify_overlay.discovery.interfaces import Address

PER_SENDER_PER_S = 50
TOTAL_PER_S = 200


class Allowance:
    """Counts datagrams by the second. One noisy sender does not use up the others' share."""

    def __init__(self) -> None:
        self._ends_at = float("-inf")
        self._total = 0
        self._by_sender: dict[Address, int] = {}

    def admits(self, sender: Address, now: float) -> bool:
        if now >= self._ends_at:
            self._ends_at, self._total, self._by_sender = now + 1, 0, {}
        count = self._by_sender.get(sender, 0)
        if count >= PER_SENDER_PER_S or self._total >= TOTAL_PER_S:
            return False
        self._by_sender[sender] = count + 1
        self._total += 1
        return True
