"""The kernels that files and the command line can name."""

from __future__ import annotations

from gpukern.kernels import base, dot, stationary, windows
from gpukern.kernels.base import Kernel
from gpukern.kernels.inverse import InverseDistance

_WITH_A_WIDTH = (
    "Gaussian",
    "Exponential",
    "Laplacian",
    "Matern",
    "Epanechnikov",
    "Tricube",
    "Cressman",
    "Wendland",
    "Spherical",
)
#: Those whose arguments are numbers.
SIMPLE: dict[str, type[Kernel]] = {name: getattr(stationary, name) for name in _WITH_A_WIDTH}
SIMPLE |= {kind.__name__: kind for kind in (dot.Linear, dot.Polynomial, dot.Sigmoid)}
STORED = SIMPLE | {kind.__name__: kind for kind in (base.Sum, base.Product, base.Scaled, dot.FeatureKernel)}
STORED |= {
    kind.__name__: kind for kind in (InverseDistance, windows.Tophat, windows.Triangular, windows.Cosine)
}
#: As a density names them, which is as scikit-learn does.
DENSITIES = {name.lower(): SIMPLE[name] for name in _WITH_A_WIDTH}
DENSITIES |= {"tophat": windows.Tophat, "linear": windows.Triangular, "cosine": windows.Cosine}
