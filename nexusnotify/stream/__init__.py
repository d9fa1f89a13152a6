"""A source is a log. These are the log, and the feeds that read it."""
