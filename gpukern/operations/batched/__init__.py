"""Smooths whose samples are never all in one place: sums that merge, and which samples a chunk needs."""
