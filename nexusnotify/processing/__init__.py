"""What queries and detectors share: event time, and state that is saved with its cursor."""
