"""The choices of a grid model's arguments. The command line's help reads them, so this imports nothing."""

MISSING = ("raise", "skip")
TRANSFORMS = ("log", "sqrt", "normal-score")
STATISTICS = ("median", "mean")
