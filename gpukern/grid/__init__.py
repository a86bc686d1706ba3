"""The grid, its lookup, and the methods that exploit it."""
