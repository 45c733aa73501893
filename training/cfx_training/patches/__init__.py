"""What the method `patch` needs of the training images. Nothing is fitted by descent."""
