"""Each method's objective, as a graph and again in PyTorch."""
