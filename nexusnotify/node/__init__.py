"""The node: it keeps its sources' logs, and feeds them to whoever wants them."""
