"""Kademlia routing and the advertisement register. Private to NexusNotify."""
