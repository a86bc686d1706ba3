"""Tiles, budget, threads, progress, interruption and merging."""
