"""Choosing the covariance and the noise from the samples."""
