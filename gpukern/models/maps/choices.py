"""The choices of a grid model's arguments. The command line's help reads them, so this imports nothing."""

INTERPOLATORS = ("smooth", "kriging", "idw", "barnes")
#: Those that need all the samples in memory.
NEED_ALL_SAMPLES = ("kriging", "barnes")
MISSING = ("raise", "skip")
