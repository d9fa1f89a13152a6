"""Finds nodes with no address given: by expanding multicast rings, and by mDNS."""
