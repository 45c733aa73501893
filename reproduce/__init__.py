"""Regenerate the results of the two papers. docs/results.md holds the output."""
