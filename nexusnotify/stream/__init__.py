"""The feeds that read a source's log, and their pace."""
