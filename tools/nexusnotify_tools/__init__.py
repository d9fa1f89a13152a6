"""The `nexusnotify` command and the tools behind it."""
