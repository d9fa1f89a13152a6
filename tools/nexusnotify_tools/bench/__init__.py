"""Measures NexusNotify beside other systems. `suite` is the place to start reading."""
