"""What comes back: the `Explanation`, and each kind of answer."""
