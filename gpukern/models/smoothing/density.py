"""Kernel density estimation."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry
from gpukern.kernels.base import Kernel, require_kernel, restated
from gpukern.kernels.stationary import Gaussian
from gpukern.kernels.units import amount_of
from gpukern.messages import warn
from gpukern.methods import choice
from gpukern.models.base import Estimator, all_or_nothing, check_weights, length_units_of, result_type
from gpukern.models.selection.spacing import RULES, fill_constant_axes, named_inputs, rule_of_thumb
from gpukern.models.smoothing.volume import log_volume
from gpukern.operations.arguments import ShowProgress, on_host
from gpukern.operations.estimates import log_kernel_sum


def _by_rule(rule: str, X: np.ndarray, weights: np.ndarray | None, geometry: Geometry | None) -> np.ndarray:
    widths = rule_of_thumb(rule, X, weights, geometry)
    if not widths.any():
        raise ValueError(
            f"the samples are all equal, which leaves no spread for {rule!r} to scale: give a bandwidth"
        )
    filled = fill_constant_axes(widths)
    if len(flat := np.flatnonzero(widths == 0)):
        warn(
            f"the samples have no spread along {named_inputs(flat, len(widths))}, so the density's height "
            f"rests on a bandwidth of {filled[flat[0]]:.3g} borrowed from the others: give a bandwidth, "
            "or drop what is constant"
        )
    return filled


class KernelDensity(DensityMixin, Estimator):
    """The weighted mean of a kernel centred on each sample, scaled to integrate to 1.

    Parameters
    ----------
    kernel
        Any kernel with a bandwidth, or a sum of positive multiples of such. By default a Gaussian.
    bandwidth
        That default Gaussian's: a number, one per axis, ``"scott"`` (the default) or ``"silverman"``. The
        rules scale with each axis's standard deviation, so samples with no spread need a number.
    method, tol, backend, memory, dtype, threads, progress, geometry
        As for `kernel_sum`. On a sphere, the density is per square kilometre.

    Attributes
    ----------
    kernel_, samples_, sample_weight_
        The kernel used, and a copy of the training data.
    """

    _fitted = ("kernel_", "samples_", "sample_weight_")

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        bandwidth: Any = None,
        method: str = "auto",
        tol: float | None = None,
        backend: str | None = None,
        memory: int | str | None = None,
        dtype: Any = None,
        threads: int | None = None,
        progress: ShowProgress = False,
        geometry: Geometry | None = None,
    ) -> None:
        self.kernel, self.bandwidth, self.method, self.tol = kernel, bandwidth, method, tol
        self.backend, self.memory, self.dtype = backend, memory, dtype
        self.threads, self.progress, self.geometry = threads, progress, geometry

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep the samples. ``y`` is ignored."""
        X = self._check_samples(X)
        weights = check_weights(sample_weight, len(X))
        result_type(self, X, weights)
        choice.requested(self.method)
        self.kernel_ = restated(self._kernel_for(X, weights), length_units_of(self, X.shape[1]))
        log_volume(self.kernel_, X.shape[1], self._settings()["geometry"])
        self.samples_, self.sample_weight_ = X.copy(), None if weights is None else weights.copy()
        return self

    def _kernel_for(self, X: np.ndarray, weights: np.ndarray | None) -> Kernel:
        if self.kernel is not None:
            kernel = require_kernel("kernel", self.kernel)
            if self.bandwidth is not None:
                raise ValueError(f"give kernel or bandwidth, not {kernel!r} and {self.bandwidth!r}")
            return kernel
        bandwidth = "scott" if self.bandwidth is None else self.bandwidth
        if isinstance(amount_of(bandwidth), str):
            if bandwidth not in RULES:
                raise ValueError(
                    f"bandwidth must be numbers, durations, {' or '.join(RULES)}, not {bandwidth!r}"
                )
            bandwidth = _by_rule(bandwidth, X, weights, self._settings()["geometry"])
        return Gaussian(bandwidth=bandwidth)

    def score_samples(self, X: Any) -> Any:
        """The log-density at each row of ``X``, or at each node of a `Grid`.

        It is finite however far out in the tails, and -inf only beyond the reach of a compact kernel.
        """
        check_is_fitted(self)
        where = self._check_grid(X) if isinstance(X, Grid) else self._check_points(X, finite=False)
        weights = self.sample_weight_
        total = len(self.samples_)
        if weights is not None:
            # A scale far from 1 would overflow their sum, or take digits from a float32 logarithm.
            weights = np.ldexp(weights, -np.frexp(weights.max())[1])
            total = weights.sum(dtype=np.float64)
        logs = log_kernel_sum(
            self.kernel_, where, self.samples_, weights, method=self.method, tol=self.tol, **self._settings()
        )
        logs -= math.log(total) + log_volume(self.kernel_, self.n_features_in_, self._settings()["geometry"])
        return logs

    def density(self, X: Any) -> Any:
        """The density at each row of ``X``, or at each node of a `Grid`."""
        logs = self.score_samples(X)
        return np.exp(logs, out=logs) if isinstance(logs, np.ndarray) else math.e**logs

    def score(self, X: Any, y: Any = None) -> float:
        """The total log-density of the rows of ``X``. ``y`` is ignored."""
        return float(on_host("X", self.score_samples(X)).sum(dtype=np.float64))

    def _check_state(self) -> None:
        if self.samples_.shape[1:] != (self.n_features_in_,):
            raise ValueError(f"samples of shape {self.samples_.shape} do not have {self.n_features_in_} axes")
