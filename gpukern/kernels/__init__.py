"""Kernels as immutable values, and the formulas that they trace."""
