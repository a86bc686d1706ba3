"""`gpukern.build`: files of samples in, and a grid model out, in memory or chunk by chunk in a store."""
