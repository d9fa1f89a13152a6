"""Shapes on the globe and the plane, how they relate, and an index of them."""
