"""`patch`: the graphs around which the runtime searches, and the pictures that it copies from."""
