"""Runs a detector on a subscription: positions are put in order, and a clock is kept."""
