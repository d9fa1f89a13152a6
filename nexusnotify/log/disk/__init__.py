"""Logs on disk: checked records in segment files, and a node's journal in those."""
