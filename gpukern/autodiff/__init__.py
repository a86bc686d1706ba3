"""Gradients: the backward pass, and how PyTorch and JAX reach it."""
