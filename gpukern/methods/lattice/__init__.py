"""Gaussians summed by way of a lattice, which is coarser than the rows."""
