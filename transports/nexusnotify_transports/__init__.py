"""Transports that use sockets. Nodes and clients find them by URL scheme."""
