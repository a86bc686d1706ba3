"""Kriging: one dense factorisation for few samples, and many small ones, called patches, for any number."""
