"""Copies of a journal on other nodes' disks, and the stand-ins that serve them."""
