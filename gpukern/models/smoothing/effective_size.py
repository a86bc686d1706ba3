"""How many equally weighted samples a smooth is worth at each point: (Σ w k)² / Σ (w k)²."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.kernels.base import Kernel, Scaled
from gpukern.kernels.stationary import Exponential, Gaussian, Laplacian
from gpukern.models.base import stage
from gpukern.operations.estimates import log_kernel_sum

#: Below this log-sum, some 30 Gaussian bandwidths out, float32 logs differ by rounding of over 0.01 %.
_DEEPEST_FLOAT32_LOG = -500.0


def require_unsigned(kernel: Kernel) -> None:
    if kernel.traits(2).signed:
        raise ValueError(f"an effective sample size needs a kernel that is never negative, not {kernel!r}")


def squared(kernel: Kernel, dim: int) -> Kernel:
    """Where the square is the same kernel but narrower, saying so keeps the fast methods."""
    if isinstance(kernel, Gaussian | Exponential | Laplacian):
        narrower = math.sqrt(2) if isinstance(kernel, Gaussian) else 2
        return type(kernel)(bandwidth=kernel.bandwidths(dim) / narrower)
    return kernel * kernel


def effective_size(
    kernel: Kernel,
    where: Any,
    X: np.ndarray,
    weights: np.ndarray | None,
    bar: Progress,
    share: float,
    **options: Any,
) -> np.ndarray:
    """At host points or on a grid, filling ``share`` of ``bar``. It is 0 where no sample has any weight."""
    require_unsigned(kernel)
    while isinstance(kernel, Scaled):
        kernel = kernel.kernel
    weights = None if weights is None else weights / np.float64(weights.max())

    def logs(kernel: Kernel, weights: np.ndarray | None) -> np.ndarray:
        options["progress"] = stage(bar, share / 2)
        return log_kernel_sum(kernel, where, X, weights, **options)

    size = logs(kernel, weights)
    dtype, reached = size.dtype, np.isfinite(size)
    if dtype == np.float32 and size.min(initial=0, where=reached) < _DEEPEST_FLOAT32_LOG:
        options["dtype"] = np.float64
        size = logs(kernel, weights)
    if options["method"] != "direct":
        options["method"] = "auto"  # a method that serves the kernel need not serve its square
    squares = logs(squared(kernel, X.shape[1]), None if weights is None else weights**2)
    size *= 2
    np.subtract(size, squares, out=size, where=reached)
    np.clip(size, 0, math.log(len(X)), out=size, where=reached)
    return np.exp(size, out=size).astype(dtype, copy=False)
