"""Deployed queries: their records in the metadata store, and the nodes that follow those."""
