"""Smoothers that keep their samples: regression at any points, and densities."""
