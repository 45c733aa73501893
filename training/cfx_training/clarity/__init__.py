"""Clarity: a VAE, and an ensemble of classifiers in its latent space."""
