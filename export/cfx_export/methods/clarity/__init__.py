"""Clarity: a search in the latent space of a VAE, and its paper's baselines."""
