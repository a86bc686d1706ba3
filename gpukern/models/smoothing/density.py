"""Kernel density estimation."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted, check_random_state

from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry
from gpukern.kernels.base import Kernel, require_kernel, restated
from gpukern.kernels.catalogue import DENSITIES
from gpukern.kernels.units import amount_of, dates_of
from gpukern.messages import warn
from gpukern.methods import choice
from gpukern.models.base import Estimator, all_or_nothing, length_units_of, result_type
from gpukern.models.smoothing.draws import scattered
from gpukern.models.smoothing.volume import log_volume
from gpukern.operations.arguments import ShowProgress, on_host, whole_number
from gpukern.operations.estimates import log_kernel_sum
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.operations.training import check_weights
from gpukern.validation.spacing import RULES, fill_constant_axes, named_inputs, rule_of_thumb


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


def _deviation(unit: Any, dim: int) -> float:
    """The standard deviation, along one axis, of a radial kernel of bandwidth 1."""
    if unit.metric == "l1":
        return math.sqrt(2)
    # The radial integral of the second moment is that of the volume on two more axes.
    return round(
        math.sqrt(math.exp(unit.log_unit_volume(dim + 2) - unit.log_unit_volume(dim)) / math.tau), 10
    )


class KernelDensity(DensityMixin, Estimator):
    """The weighted mean of a kernel centred on each sample, scaled to integrate to 1.

    Parameters
    ----------
    kernel
        Any kernel with a bandwidth, or a sum of positive multiples of such; or a name, as in scikit-learn:
        ``"gaussian"`` (the default), ``"tophat"``, ``"epanechnikov"``, ``"exponential"``, ``"linear"`` or
        ``"cosine"``.
    bandwidth
        That of a named kernel: a number, one per axis, ``"scott"`` (the default) or ``"silverman"``. Unlike
        scikit-learn's, the rules scale with each axis's standard deviation.
    method, tol, backend, memory, dtype, threads, progress, geometry
        As for `kernel_sum`. On a sphere, the density is per square kilometre.
    algorithm, atol, rtol, breadth_first, leaf_size, metric, metric_params
        Taken so that a call written for scikit-learn runs. There is no tree for them to tune, and the metric
        is Euclidean.

    Attributes
    ----------
    kernel_, bandwidth_, samples_, sample_weight_
        The kernel used, its bandwidth, and a copy of the training data.
    """

    _fitted = ("kernel_", "samples_", "sample_weight_")

    def __init__(
        self,
        kernel: Kernel | str | None = None,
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
        algorithm: str = "auto",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
    ) -> None:
        self.kernel, self.bandwidth, self.method, self.tol = kernel, bandwidth, method, tol
        self.backend, self.memory, self.dtype = backend, memory, dtype
        self.threads, self.progress, self.geometry = threads, progress, geometry
        self.algorithm, self.atol, self.rtol, self.breadth_first = algorithm, atol, rtol, breadth_first
        self.leaf_size, self.metric, self.metric_params = leaf_size, metric, metric_params

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep the samples. ``y`` is ignored."""
        X = self._check_samples(X)
        weights = check_weights(sample_weight, len(X))
        result_type(self, X, weights)
        choice.requested(self.method)
        if self.metric not in ("euclidean", "l2", "minkowski") or self.metric_params:
            raise ValueError(
                f"metric must be 'euclidean', with no metric_params, not {self.metric!r}: for "
                "'haversine' give geometry=gk.Sphere(), and for 'manhattan' kernel='laplacian'"
            )
        unused = changed(self, "algorithm", "atol", "rtol", "breadth_first", "leaf_size")
        warn_overridden("gpukern's sums, which `method` and `tol` govern", **unused)
        self.kernel_ = restated(self._kernel_for(X, weights), length_units_of(self, X.shape[1]))
        log_volume(self.kernel_, X.shape[1], self._settings()["geometry"])
        self.samples_, self.sample_weight_ = X.copy(), None if weights is None else weights.copy()
        return self

    def _kernel_for(self, X: np.ndarray, weights: np.ndarray | None) -> Kernel:
        if not isinstance(self.kernel, str | None):
            kernel = require_kernel("kernel", self.kernel)
            if self.bandwidth is not None:
                raise ValueError(f"give kernel or bandwidth, not {kernel!r} and {self.bandwidth!r}")
            return kernel
        if (kind := DENSITIES.get("gaussian" if self.kernel is None else self.kernel.lower())) is None:
            raise ValueError(f"kernel must be a Kernel or one of {', '.join(DENSITIES)}, not {self.kernel!r}")
        bandwidth = "scott" if self.bandwidth is None else self.bandwidth
        if isinstance(amount_of(bandwidth), str):
            if bandwidth not in RULES:
                raise ValueError(
                    f"bandwidth must be numbers, durations, {' or '.join(RULES)}, not {bandwidth!r}"
                )
            bandwidth = _by_rule(bandwidth, X, weights, self._settings()["geometry"])
            bandwidth /= _deviation(kind(bandwidth=1.0), X.shape[1])  # the rules are for a Gaussian
        return kind(bandwidth=bandwidth)

    @property
    def bandwidth_(self) -> Any:
        """The kernel's bandwidth: a number, or one per axis if they differ."""
        check_is_fitted(self)
        widths = np.ravel(getattr(self.kernel_, "bandwidth", self.kernel_.bandwidths(self.n_features_in_)))
        return widths if np.ptp(widths) else float(widths[0])

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Random points from the density, (n_samples, d). Times among other axes come as their ticks."""
        check_is_fitted(self)
        rng = (
            random_state
            if isinstance(random_state, np.random.Generator)
            else check_random_state(random_state)
        )
        shares, weights = rng.uniform(size=whole_number("n_samples", n_samples, 0)), self.sample_weight_
        totals = np.cumsum(
            np.ones(len(self.samples_)) if weights is None else weights / np.float64(weights.max())
        )
        centres = self.samples_[np.searchsorted(totals, shares * totals[-1], "right")]
        points = scattered(self.kernel_, centres, self._settings()["geometry"], rng)
        units = getattr(self, "units_", ())
        if units and all(unit is not None and unit.kind == "date" for unit in units):
            return np.column_stack([dates_of(*pair) for pair in zip(points.T, units, strict=True)])
        return points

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
