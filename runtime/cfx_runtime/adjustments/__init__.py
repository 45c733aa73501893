"""Changes of the whole picture: a camera's controls, and how each class measures on them."""
