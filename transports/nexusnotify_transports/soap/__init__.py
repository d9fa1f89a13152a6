"""SOAP: a link between nodes, and a typed service for foreign programs."""
