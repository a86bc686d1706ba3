"""Kriging: Gaussian process regression, with its kernel and noise fitted to the data."""
