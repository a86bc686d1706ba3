"""Kriging, below its estimator.

`model` is its door. `fit` chooses a covariance and a noise. `conditioning` then joins them to the samples and
a `trend`, by one factorisation (`exact`) or by many small ones (`patches`), and `local` makes the standard
errors follow the ground.
"""
