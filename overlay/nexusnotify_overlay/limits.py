"""Sizes that both ends of a lease rely on."""

MAX_NAME_CHARS = 2048
MAX_VALUE_BYTES = 64 * 1024
MAX_LEASE_S = 3600.0

# A message takes items until it passes either bound, which keeps it under the payload limit
# and its handling within a few milliseconds.
BATCH_ITEMS = 500
BATCH_BYTES = 256 * 1024

# All of one node's records and watches, as `weight` counts them: 750,000 with short names.
MAX_CLAIMED_BYTES = 256 * 1024 * 1024
# A replica holds the claims of a node's previous lease until the new one is complete.
MAX_TENANT_BYTES = 2 * MAX_CLAIMED_BYTES
MAX_TENANTS = 10_000


def weight(name: str, value: bytes = b"") -> int:
    """An upper bound on a claim's encoded size, with an allowance for its bookkeeping."""
    return 4 * len(name) + len(value) + 256
