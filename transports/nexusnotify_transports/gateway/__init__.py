"""What foreign callers and operators reach at the HTTP port, by way of ordinary clients."""
