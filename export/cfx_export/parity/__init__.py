"""The parity check: every graph of a bundle against its reference in PyTorch."""
