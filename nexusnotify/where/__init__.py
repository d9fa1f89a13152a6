"""Conditions: from SQL text to a tree, and from the tree to a predicate."""
