"""Bayesian linear regression, and the kernel that it is equivalent to (Bishop 2006, section 3.3)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg
from sklearn.base import clone

from gpukern.engine.job import Progress
from gpukern.kernels.base import finite_number
from gpukern.kernels.dot import FeatureKernel
from gpukern.models.base import Regressor, all_or_nothing, result_type
from gpukern.models.linear.bases import Basis, PolynomialBasis, require_few_features
from gpukern.models.linear.evidence import Spectrum
from gpukern.operations.arguments import Settings, ShowProgress, on_host
from gpukern.operations.training import check_weights
from gpukern.sizes import parse_bytes, pieces

#: Features are made this many bytes at a time unless ``memory`` is less: enough for LAPACK's full speed.
_BATCH_BYTES = 1 << 26
#: A batch of features is alive in about this many copies while it is made, weighted and factored.
_COPIES = 4


def _features(basis: Any, points: np.ndarray, settings: Settings) -> np.ndarray:
    points = np.asarray(points, dtype=np.float64)
    if isinstance(basis, Basis):
        features = basis(points, **settings)
    else:
        features = FeatureKernel(features=basis).mapped(points)
    if not np.isfinite(features).all():
        point = points[np.argmin(np.isfinite(features).all(axis=1))]
        raise ValueError(f"basis must give finite features, but does not at {point.tolist()}")
    return features


@dataclass(frozen=True, eq=False)
class PosteriorFeatures:
    """ψ(x) = √β L⁻¹ φ(x), where L Lᵀ = S⁻¹, so that ψ(x)·ψ(x') = β φ(x)ᵀ S φ(x')."""

    basis: Any
    cholesky: np.ndarray
    beta: float
    dim: int

    def __call__(self, points: np.ndarray) -> np.ndarray:
        if points.shape[1] != self.dim:
            raise ValueError(f"the model has {self.dim} inputs, but the points have {points.shape[1]} axes")
        return self.whiten(_features(self.basis, points, {"threads": 1}))  # the engine has a thread per tile

    def whiten(self, features: np.ndarray) -> np.ndarray:
        solved = linalg.solve_triangular(self.cholesky, features.T, lower=True, check_finite=False)
        return math.sqrt(self.beta) * solved.T

    def __repr__(self) -> str:
        return f"<{len(self.cholesky)} posterior features>"


class BayesianLinearRegression(Regressor):
    """t = w·φ(x) + noise, with a Gaussian prior of precision ``alpha`` on w and noise of precision ``beta``.

    The posterior has S⁻¹ = αI + βΦᵀΦ and mean m = βSΦᵀt. Several targets share both precisions.

    Parameters
    ----------
    basis
        φ: one of `gpukern.bases`, a function from points (n, d) to features (n, M), or a transformer, a
        clone of which is fitted. By default, a constant and the coordinates.
    alpha, beta
        A precision that is None is set to maximise the evidence.
    backend, memory, dtype, threads, progress
        As for `kernel_matrix`, which evaluates a Gaussian basis. The algebra is on the host, in float64.

    Attributes
    ----------
    alpha_, beta_, log_evidence_
        The precisions used, and the log marginal likelihood of the targets under them.
    coef_, cholesky_
        m, as (M,) or (C, M), and the lower-triangular L with L Lᵀ = S⁻¹.
    equivalent_kernel_
        k(x, x') = β φ(x)ᵀ S φ(x'). The predictive mean is the sum of k(x, xₙ) tₙ, times any sample weights.
    """

    _fitted = ("basis_", "alpha_", "beta_", "coef_", "cholesky_", "log_evidence_", "dtype_")

    def __init__(
        self,
        basis: Any = None,
        alpha: float | None = None,
        beta: float | None = None,
        *,
        backend: str | None = None,
        memory: int | str | None = None,
        dtype: Any = None,
        threads: int | None = None,
        progress: ShowProgress = False,
    ) -> None:
        self.basis, self.alpha, self.beta = basis, alpha, beta
        self.backend, self.memory, self.dtype = backend, memory, dtype
        self.threads, self.progress = threads, progress

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the posterior. A sample of weight w counts as w samples."""
        X, y = self._check_regression(X, y)
        weights, targets = check_weights(sample_weight, len(X)), y.reshape(len(y), -1)
        for name, value in (("alpha", self.alpha), ("beta", self.beta)):
            if value is not None and finite_number(name, value) <= 0:
                raise ValueError(f"{name} must be positive, or None to be set by the evidence, not {value!r}")
        self.dtype_ = result_type(self, X, y, weights).name
        self.basis_ = self._fitted_basis(X, y)
        size = _features(self.basis_, X[:1], {}).shape[1]
        require_few_features(size - 1)
        if not size:
            raise ValueError(f"basis must give at least one feature, but {self.basis_!r} gives none")

        # The R of [Φ t] is a Cholesky factor of its Gram matrix, found without squaring its condition.
        width = size + targets.shape[1]
        factor = np.zeros((width, width), order="F")
        for rows, features in self._batches(X, width):
            block = np.empty((len(features), width), order="F")
            block[:, :size], block[:, size:] = features, targets[rows]
            if weights is not None:
                block *= np.sqrt(weights[rows, None], dtype=np.float64)
            factor = _with_rows(factor, block)
        root, projected = factor[:size, :size], factor[:size, size:]

        axes, singular, _ = linalg.svd(root)
        spectrum = Spectrum(
            singular**2,
            np.square(axes.T @ projected).sum(axis=1),
            float(np.square(factor[size:, size:]).sum()),
            len(X) if weights is None else float(weights.sum(dtype=np.float64)),
            targets.shape[1],
        )
        self.alpha_, self.beta_ = map(float, spectrum.maximise(self.alpha, self.beta))
        self.log_evidence_ = spectrum.log_evidence(self.alpha_, self.beta_)

        # The prior is M more observations, of w = 0.
        prior = math.sqrt(self.alpha_) * np.eye(size, width, order="F")
        posterior = _with_rows(math.sqrt(self.beta_) * factor, prior)[:size]
        posterior *= np.sign(posterior.diagonal())[:, None]
        self.cholesky_ = np.ascontiguousarray(posterior[:, :size].T)
        mean = linalg.solve_triangular(posterior[:, :size], posterior[:, size:])
        self.coef_ = mean[:, 0] if y.ndim == 1 else mean.T
        return self

    def _fitted_basis(self, X: np.ndarray, y: np.ndarray) -> Any:
        if self.basis is None:
            return PolynomialBasis(1)
        if hasattr(self.basis, "fit") and hasattr(self.basis, "transform"):
            return clone(self.basis).fit(X, y)
        if not callable(self.basis):
            raise TypeError(f"basis must be a function of points, or a transformer, not {self.basis!r}")
        return clone(self.basis) if isinstance(self.basis, Basis) else self.basis

    def _batches(self, X: np.ndarray, width: int) -> Iterator[tuple[slice, np.ndarray]]:
        budget = (
            _BATCH_BYTES if self.memory is None else min(parse_bytes("memory", self.memory), _BATCH_BYTES)
        )
        settings = self._settings(dtype=np.float64, progress=False)
        with Progress(self.progress) as bar:
            for rows in pieces(len(X), max(budget // (8 * _COPIES * width), 1)):
                yield rows, _features(self.basis_, X[rows], settings)
                bar.advance((rows.stop - rows.start) / len(X))

    @property
    def _posterior_features(self) -> PosteriorFeatures:
        return PosteriorFeatures(self.basis_, self.cholesky_, self.beta_, self.n_features_in_)

    @property
    def equivalent_kernel_(self) -> FeatureKernel:
        return FeatureKernel(features=self._posterior_features)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, on the host. ``return_std`` adds its standard deviation, with the noise."""
        X = self._check_points(on_host("X", X))
        dtype = np.promote_types(self.dtype_, X.dtype) if self.dtype is None else self.dtype_
        mean = np.empty((len(X), *self.coef_.shape[:-1]), dtype)
        std = np.empty_like(mean) if return_std else None
        for rows, features in self._batches(X, len(self.cholesky_)):
            mean[rows] = features @ self.coef_.T
            if std is not None:
                whitened = self._posterior_features.whiten(features)
                std[rows].T[...] = np.sqrt((1 + np.einsum("ij,ij->i", whitened, whitened)) / self.beta_)
        return mean if std is None else (mean, std)

    def _check_state(self) -> None:
        if self.cholesky_.shape != 2 * self.coef_.shape[-1:]:
            raise ValueError(
                f"a factor of shape {self.cholesky_.shape} does not fit {self.coef_.shape} weights"
            )


def _with_rows(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The R of the upper-triangular ``factor`` stacked on ``rows``. Both are overwritten."""
    return linalg.lapack.dtpqrt(0, min(32, len(factor)), factor, rows, overwrite_a=1, overwrite_b=1)[0]
