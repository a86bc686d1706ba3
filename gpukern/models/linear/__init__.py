"""Bayesian linear regression, and its bases."""
