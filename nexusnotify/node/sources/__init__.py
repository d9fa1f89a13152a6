"""This node's own journal: the sources that fill it, and the other nodes that read it."""
