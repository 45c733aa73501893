"""The classifier to explain: where it comes from, what it takes, and where it splits."""
