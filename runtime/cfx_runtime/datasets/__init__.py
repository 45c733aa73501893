"""Find a data set's images, labels and splits on disk."""
