"""Edits: the input, changed only inside the smallest mask that the classifier confirms."""
