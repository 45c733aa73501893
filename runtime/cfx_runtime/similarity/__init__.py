"""Which pictures are duplicates, and which training images are most like a picture."""
