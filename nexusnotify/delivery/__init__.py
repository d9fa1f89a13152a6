"""From a journal to those who read it."""
