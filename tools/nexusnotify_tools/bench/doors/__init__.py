"""The other ways in and out, each with a yardstick that does only the core of its work."""
