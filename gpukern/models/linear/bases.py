"""Basis functions for `BayesianLinearRegression`. Each maps points (n, d) to float64 features (n, M)."""

from __future__ import annotations

import itertools
import math
from numbers import Integral
from typing import Any, Unpack

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator

from gpukern.functions import kernel_matrix
from gpukern.geometry.grid import Grid
from gpukern.kernels import stationary
from gpukern.kernels.base import distance_per_axis
from gpukern.operations.arguments import Settings

__all__ = ["Gaussian", "Polynomial", "Sigmoidal"]

#: A fit factors an M x M matrix: at this many features that takes minutes, and gigabytes.
MOST_FEATURES = 10_000


class Basis(BaseEstimator):
    """With ``constant``, the first feature is 1."""

    constant: bool

    def __call__(self, X: Any, **settings: Unpack[Settings]) -> np.ndarray:
        points = np.asarray(X, dtype=np.float64)
        if points.ndim not in (1, 2):
            raise ValueError(f"X must have shape (points, axes), not {points.shape}")
        features = self._features(points[:, None] if points.ndim == 1 else points, settings)
        return np.hstack([np.ones((len(points), 1)), features]) if self.constant else features

    def _features(self, points: np.ndarray, settings: Settings) -> np.ndarray:
        raise NotImplementedError


def require_few_features(count: int) -> None:
    if count > MOST_FEATURES:
        raise ValueError(f"a basis may have at most {MOST_FEATURES:,} features, not {count:,}")


class PolynomialBasis(Basis):
    """Every product of up to ``degree`` coordinates: x, y, x², xy, y² for degree 2."""

    def __init__(self, degree: int = 1, *, constant: bool = True) -> None:
        self.degree = degree
        self.constant = constant

    def _features(self, points: np.ndarray, settings: Settings) -> np.ndarray:
        if isinstance(self.degree, bool) or not isinstance(self.degree, Integral) or self.degree < 0:
            raise ValueError(f"degree must be a whole number from 0 up, not {self.degree!r}")
        dim = points.shape[1]
        require_few_features(count := math.comb(dim + self.degree, dim) - 1)
        features = np.empty((len(points), count), order="F")
        places: dict[tuple[int, ...], int] = {}
        for degree in range(1, self.degree + 1):
            for axes in itertools.combinations_with_replacement(range(dim), degree):
                lower = features[:, places[axes[:-1]]] if degree > 1 else 1.0
                np.multiply(lower, points[:, axes[-1]], out=features[:, len(places)])
                places[axes] = len(places)
        return features


class _Centred(Basis):
    def __init__(self, centres: Any, bandwidth: Any, *, constant: bool = True) -> None:
        self.centres = centres
        self.bandwidth = bandwidth
        self.constant = constant

    def _centres(self, dim: int) -> np.ndarray:
        require_few_features(
            self.centres.size if isinstance(self.centres, Grid) else np.size(self.centres) // dim
        )
        given = (
            self.centres.points() if isinstance(self.centres, Grid) else np.asarray(self.centres, np.float64)
        )
        centres = given[:, None] if given.ndim == 1 else given
        if centres.shape[1:] != (dim,) or not len(centres) or not np.isfinite(centres).all():
            raise ValueError(
                f"centres must be a Grid or finite points with X's {dim} axes, not of shape {given.shape}"
            )
        return centres


class GaussianBasis(_Centred):
    """exp(-|x - μ|² / (2 bandwidth²)) for each μ of ``centres``: points (M, d), or a `Grid`'s nodes."""

    def _features(self, points: np.ndarray, settings: Settings) -> np.ndarray:
        kernel = stationary.Gaussian(bandwidth=self.bandwidth)
        return kernel_matrix(kernel, points, self._centres(points.shape[1]), **settings)


class SigmoidalBasis(_Centred):
    """1 / (1 + exp(-(x - μ) / bandwidth)) for each μ of ``centres``; in several dimensions, their product."""

    def _features(self, points: np.ndarray, settings: Settings) -> np.ndarray:
        dim = points.shape[1]
        centres, widths = self._centres(dim), distance_per_axis("bandwidth", self.bandwidth, dim)
        features = np.ones((len(points), len(centres)))
        for axis, width in enumerate(widths):
            features *= expit((points[:, axis, None] - centres[:, axis]) / width)
        return features


#: Their names for users, who write ``bases.Gaussian``. The bare names are the kernels'.
Gaussian, Polynomial, Sigmoidal = GaussianBasis, PolynomialBasis, SigmoidalBasis
