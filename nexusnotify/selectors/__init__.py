"""Which subscriptions want which notifications."""
