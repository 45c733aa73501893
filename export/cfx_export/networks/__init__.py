"""Whole networks as functions of graph values, with their gradients."""
