"""Spatial events: detectors that turn positions into enters, leaves, crossings and meetings."""
