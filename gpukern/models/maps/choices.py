"""The choices of a grid model's arguments. The command line's help reads them, so this imports nothing."""

INTERPOLATORS = ("smooth", "kriging", "idw", "barnes")
#: The interpolators that each of these parameters applies to. With any other, it must keep its default.
APPLIES_TO = {
    **dict.fromkeys(("kernel", "tune"), ("smooth", "barnes", "kriging")),
    "tol": ("smooth", "barnes", "idw"),
    **dict.fromkeys(("limits", "per_axis"), ("smooth", "barnes")),
    **dict.fromkeys(("degree", "gradients", "effective_size"), ("smooth",)),
    **dict.fromkeys(("noise", "trend", "stationary"), ("kriging",)),
    **dict.fromkeys(("passes", "convergence"), ("barnes",)),
    "power": ("idw",),
}
MISSING = ("raise", "skip")
TRANSFORMS = ("log",)
