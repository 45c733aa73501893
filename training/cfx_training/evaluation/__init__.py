"""`cfx-eval`: how good a bundle's answers are, on labelled data."""
