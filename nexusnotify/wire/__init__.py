"""What travels on a link: control messages, batches of notifications, and their values."""
