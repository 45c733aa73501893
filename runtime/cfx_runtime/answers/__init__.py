"""What comes back: the `Explanation`, and its forms in JSON and PNG."""
