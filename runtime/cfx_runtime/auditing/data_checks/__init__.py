"""Faults of the data or the set-up, and not of the model."""
