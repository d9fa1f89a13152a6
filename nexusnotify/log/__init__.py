"""A source is a log. These are the log, its latest values, and positions in it."""
