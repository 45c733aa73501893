"""What a caller passes in: images, batches and targets."""
