"""Feature maps φ, as transformers. ``FeatureKernel(features=φ)`` is the kernel φ(x)·φ(y) of any of them."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, validate_data

from gpukern.kernels.base import spread_over_axes
from gpukern.kernels.dot import Polynomial
from gpukern.operations.arguments import ResultTooLarge, as_floats, on_host
from gpukern.sizes import format_bytes, free_host_memory

__all__ = ["Bias", "Interactions", "PolynomialMap", "Squares"]

#: The axes whose coordinates are multiplied together: (0, 0, 1) is x0² x1, and () is 1.
Monomial = tuple[int, ...]


class _MonomialMap(TransformerMixin, BaseEstimator, ABC):
    """A map whose features are monomials. It learns nothing, so ``fit`` only records the columns."""

    @abstractmethod
    def _monomials(self, dim: int) -> Iterator[Monomial]: ...

    @abstractmethod
    def _count(self, dim: int) -> int:
        """How many monomials there are, without listing them."""

    def _factors(self, dim: int) -> np.ndarray | float:
        return 1.0

    def fit(self, X: Any, y: Any = None) -> Self:
        self._count(validate_data(self, on_host("X", X)).shape[1])
        return self

    def transform(self, X: Any) -> np.ndarray:
        X, fitted = on_host("X", X), hasattr(self, "n_features_in_")
        X = as_floats(validate_data(self, X, reset=False) if fitted else check_array(X, input_name="X"))
        count = self._count(X.shape[1])
        needed = len(X) * count * X.itemsize
        if needed > 1 << 24 and needed > free_host_memory():
            raise ResultTooLarge(
                f"{self!r} gives {count:,} features for each of {len(X):,} rows, more than the "
                f"{format_bytes(free_host_memory())} free can hold: use a Polynomial kernel, which needs none"
            )
        columns, mapped = np.ascontiguousarray(X.T), np.empty((count, len(X)), X.dtype)
        mapped.T[:] = self._factors(X.shape[1])
        for feature, monomial in zip(mapped, self._monomials(X.shape[1]), strict=True):
            for axis in monomial:
                feature *= columns[axis]
        return mapped.T

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names such as ``1``, ``a``, ``a^2`` and ``a b``, as scikit-learn's PolynomialFeatures writes."""
        if input_features is None or hasattr(self, "n_features_in_"):
            input_features = OneToOneFeatureMixin.get_feature_names_out(self, input_features)

        def name(monomial: Monomial) -> str:
            powers = Counter(monomial).items()
            return " ".join(f"{input_features[axis]}{f'^{n}' * (n > 1)}" for axis, n in powers) or "1"

        return np.array(list(map(name, self._monomials(len(input_features)))), dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Bias(_MonomialMap):
    """[x, 1]: a plane through the origin in these features is any plane in x."""

    def _monomials(self, dim: int) -> Iterator[Monomial]:
        yield from ((axis,) for axis in range(dim))
        yield ()

    def _count(self, dim: int) -> int:
        return dim + 1


class Squares(_MonomialMap):
    """[x1², x2², ...]: a circle about the origin becomes a line."""

    def _monomials(self, dim: int) -> Iterator[Monomial]:
        return ((axis, axis) for axis in range(dim))

    def _count(self, dim: int) -> int:
        return dim


class Interactions(_MonomialMap):
    """x, then the product of every two different axes: [x1, x2, x1·x2] separates XOR."""

    def _monomials(self, dim: int) -> Iterator[Monomial]:
        for order in (1, 2):
            yield from itertools.combinations(range(dim), order)

    def _count(self, dim: int) -> int:
        return math.comb(dim + 1, 2)


class PolynomialMap(_MonomialMap):
    """The exact map of the `Polynomial` kernel: φ(x)·φ(y) = (gamma x·y + coef0) ** degree.

    Its features are the monomials up to ``degree`` (of just that degree, if ``coef0`` is 0), each times
    the root of its coefficient in the multinomial expansion. Their names leave that factor out.
    """

    def __init__(self, degree: int = 2, *, gamma: Any = 1.0, coef0: float = 1.0) -> None:
        self.degree, self.gamma, self.coef0 = degree, gamma, coef0

    def _gammas(self, dim: int) -> np.ndarray:
        kernel = Polynomial(degree=self.degree, gamma=self.gamma, coef0=self.coef0)
        if kernel.coef0 < 0:
            raise ValueError(f"coef0 must not be negative, or the kernel has no real map, not {self.coef0!r}")
        return spread_over_axes("gamma", kernel.gamma, dim)

    def _monomials(self, dim: int) -> Iterator[Monomial]:
        for order in range(0 if self.coef0 else self.degree, self.degree + 1):
            yield from itertools.combinations_with_replacement(range(dim), order)

    def _count(self, dim: int) -> int:
        return math.comb(len(self._gammas(dim)) + self.degree - (self.coef0 == 0), self.degree)

    def _factors(self, dim: int) -> np.ndarray:
        gammas = self._gammas(dim).tolist()

        def coefficient(monomial: Monomial) -> float:
            rest = self.degree - len(monomial)
            orders = math.prod(map(math.factorial, (rest, *Counter(monomial).values())))
            scale = float(self.coef0) ** rest * math.prod(gammas[axis] for axis in monomial)
            return math.factorial(self.degree) // orders * scale

        return np.sqrt(list(map(coefficient, self._monomials(dim))))
