"""Grids from files that outgrow memory: samples sorted onto disk, and chunks built here or on a cluster."""
