"""Choosing a bandwidth."""
