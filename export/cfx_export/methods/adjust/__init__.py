"""`adjust`: a search over a camera's controls, through the user's model."""
