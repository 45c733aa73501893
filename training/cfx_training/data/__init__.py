"""Read the layouts that `DATA` may have."""
