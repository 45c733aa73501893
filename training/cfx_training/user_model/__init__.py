"""The user's model: load it, cut it at its features, and store it in a run."""
