"""Kernel regression at any points, from the samples themselves."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from gpukern.engine.job import Progress
from gpukern.functions import smooth
from gpukern.geometry.spaces import Geometry
from gpukern.kernels.base import Kernel, restated
from gpukern.kernels.units import in_units
from gpukern.models.base import all_or_nothing, length_units_of, result_type
from gpukern.models.smoothing.smoother import Smoother, check_smoother, select_for, smooth_options
from gpukern.operations.arguments import ShowProgress, on_host
from gpukern.operations.estimates import effective_sizes, local_linear, require_unsigned, size_logs
from gpukern.operations.training import check_weights
from gpukern.validation.bandwidth.selection import Selection


class KernelRegressor(Smoother):
    """Nadaraya-Watson (``degree=0``) or local-linear (``degree=1``) regression, with no grid.

    Fitting keeps a copy of the samples, and each prediction is a smooth of them. The parameters mean what
    they do for `GridRegressor`.

    Attributes
    ----------
    kernel_, selection_
        The kernel used, and the bandwidth search if there was one.
    samples_, targets_, sample_weight_
        The training data.
    """

    _fitted = ("kernel_", "selection_", "samples_", "targets_", "sample_weight_")

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        degree: int = 0,
        max_distance: Any = None,
        cv: str = "loo",
        method: str = "auto",
        tol: float | None = None,
        backend: str | None = None,
        memory: int | str | None = None,
        dtype: Any = None,
        threads: int | None = None,
        progress: ShowProgress = False,
        geometry: Geometry | None = None,
    ) -> None:
        self.kernel, self.degree, self.max_distance = kernel, degree, max_distance
        self.cv, self.method, self.tol = cv, method, tol
        self.backend, self.memory, self.dtype = backend, memory, dtype
        self.threads, self.progress, self.geometry = threads, progress, geometry

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Keep the samples. Given ``groups``, the bandwidth search holds out a whole group at a time."""
        X, y = self._check_regression(X, y)
        weights = check_weights(sample_weight, len(X))
        check_smoother(self, X.shape[1], groups)
        result_type(self, X, y, weights)
        if self.kernel is None:
            self.selection_: Selection | None = select_for(self, X, y, weights, groups, self.progress)
            self.kernel_: Kernel = self.selection_.kernel
        else:
            self.kernel_, self.selection_ = restated(self.kernel, length_units_of(self, X.shape[1])), None
        self.samples_, self.targets_ = X.copy(), y.copy()
        self.sample_weight_ = None if weights is None else weights.copy()
        # Smoothing at no points refuses now what every prediction would.
        self._smooth(self._operation, X[:0], progress=False)
        return self

    @property
    def _operation(self) -> Any:
        return local_linear if self.degree else smooth

    def _smooth(self, operation: Any, X: Any, **more: Any) -> Any:
        return operation(
            self.kernel_,
            X,
            self.samples_,
            self.targets_,
            in_units("max_distance", self.max_distance, length_units_of(self, self.n_features_in_)),
            sample_weight=self.sample_weight_,
            **smooth_options(self, **more),
        )

    def predict(self, X: Any) -> Any:
        X = self._check_points(X, finite=False)
        return self._smooth(self._operation, X)

    def predict_gradient(self, X: Any) -> Any:
        """The slopes of the local planes: the shape of `predict`, then (d,)."""
        X = self._check_points(X, finite=False)
        if self.degree != 1:
            raise ValueError(
                f"gradients are the slopes of local planes, and need degree=1, not {self.degree}"
            )
        return self._smooth(local_linear, X, gradients=True)[1]

    def effective_size(self, X: Any) -> np.ndarray:
        """How many equally weighted samples the smooth is worth at each row of ``X``, as a host array."""
        X, weights = self._check_points(on_host("X", X)), self.sample_weight_
        require_unsigned(self.kernel_, self.n_features_in_)
        dtype = result_type(self, X, self.samples_, self.targets_, weights)
        with Progress(self.progress) as bar:
            logs = size_logs(
                self.kernel_, X, self.samples_, weights, bar, **smooth_options(self, dtype=dtype)
            )
        return effective_sizes(logs, len(self.samples_), dtype)

    def _check_state(self) -> None:
        if self.samples_.shape != (len(self.targets_), self.n_features_in_):
            raise ValueError(
                f"samples of shape {self.samples_.shape} do not fit {len(self.targets_)} targets"
            )
