"""Run the model over the audited images, and keep what the later steps need."""
