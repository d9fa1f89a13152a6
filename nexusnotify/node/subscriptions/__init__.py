"""This node's subscriptions, and its mirrors of the other journals that they read."""
