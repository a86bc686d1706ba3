"""The integral of a kernel over all space, which turns its sum into a density."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy.special import betaln, digamma

from gpukern.kernels import stationary
from gpukern.kernels.base import Kernel, Scaled, Sum


def _matern(nu: float, d: int) -> float:
    """∫ p(a) exp(-a) a^(d-1) da is Γ(d) times 1, 1 + d, or 1 + d + d (d + 1) / 3."""
    factor = {0.5: 1, 1.5: 1 + d, 2.5: 1 + d + d * (d + 1) / 3}[nu]
    return math.lgamma(d) + math.log(factor) - d / 2 * math.log(2 * nu)


#: log ∫ k(r) r^(d-1) dr, with r in bandwidths.
_RADIAL: dict[type, Callable[[int], float]] = {
    stationary.Gaussian: lambda d: (d / 2 - 1) * math.log(2) + math.lgamma(d / 2),
    stationary.Exponential: math.lgamma,
    stationary.Epanechnikov: lambda d: math.log(2 / (d * (d + 2))),
    stationary.Tricube: lambda d: betaln(d / 3, 4) - math.log(3),
    stationary.Cressman: lambda d: math.log((digamma(d / 4 + 0.5) - digamma(d / 4)) / 2 - 1 / d),
    stationary.Wendland: lambda d: betaln(d, 5) + math.log(1 + 4 * d / (d + 5)),
}


def log_volume(kernel: Kernel, dim: int) -> float:
    if isinstance(kernel, Sum):
        return float(np.logaddexp(log_volume(kernel.left, dim), log_volume(kernel.right, dim)))
    if isinstance(kernel, Scaled) and kernel.scale > 0:
        return math.log(kernel.scale) + log_volume(kernel.kernel, dim)
    sphere = math.log(2) + dim / 2 * math.log(math.pi) - math.lgamma(dim / 2)
    if isinstance(kernel, stationary.Laplacian):
        unit = dim * math.log(2)
    elif isinstance(kernel, stationary.Matern):
        unit = sphere + _matern(kernel.nu, dim)
    elif isinstance(kernel, stationary.Stationary) and type(kernel) in _RADIAL:
        unit = sphere + _RADIAL[type(kernel)](dim)
    else:
        raise ValueError(
            f"a density needs a kernel with a bandwidth, or a sum of their positive multiples, not {kernel!r}"
        )
    return float(unit + np.log(kernel.bandwidths(dim)).sum())
