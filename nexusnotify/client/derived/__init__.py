"""Subscriptions to what a stateful transformation makes of another, whatever it computes."""
