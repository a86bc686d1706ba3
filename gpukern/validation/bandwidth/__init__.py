"""Choosing a bandwidth by its held-out error."""
