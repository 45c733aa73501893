"""What the model relies on, and the tests that prove it."""
