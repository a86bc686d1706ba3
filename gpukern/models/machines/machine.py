"""What the kernel machines share: scikit-learn's names for kernels, inputs, and a fitted function."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.preprocessing import normalize
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from gpukern.kernels.base import Kernel, restated
from gpukern.kernels.custom import custom_kernel
from gpukern.kernels.dot import FeatureKernel, Linear, Polynomial, Sigmoid
from gpukern.kernels.stationary import Gaussian, Laplacian
from gpukern.messages import warn
from gpukern.models.base import Estimator, length_units_of
from gpukern.models.machines.expansion import KernelExpansion
from gpukern.operations.arguments import FLOAT64, Settings, on_host
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.sizes import format_bytes, free_host_memory
from gpukern.solvers.gram import Gram, KernelGram, PrecomputedGram, divide_budget


@custom_kernel
def additive_chi2(x: Any, y: Any) -> float:
    total = 0.0
    for axis in range(len(x)):
        if x[axis] + y[axis] != 0:
            total -= (x[axis] - y[axis]) ** 2 / (x[axis] + y[axis])
    return total


@custom_kernel
def chi2(x: Any, y: Any, gamma: float) -> float:
    total = 0.0
    for axis in range(len(x)):
        if x[axis] + y[axis] != 0:
            total -= (x[axis] - y[axis]) ** 2 / (x[axis] + y[axis])
    return math.exp(gamma * total)


#: Each of scikit-learn's kernels, from its (gamma, degree, coef0). A precomputed one has no formula.
_NAMED: dict[str, Any] = {
    "linear": lambda gamma, degree, coef0: Linear(),
    "poly": lambda gamma, degree, coef0: Polynomial(degree=degree, gamma=gamma, coef0=coef0),
    "polynomial": lambda gamma, degree, coef0: Polynomial(degree=degree, gamma=gamma, coef0=coef0),
    "rbf": lambda gamma, degree, coef0: Gaussian(gamma=gamma),
    "laplacian": lambda gamma, degree, coef0: Laplacian(gamma=gamma),
    "sigmoid": lambda gamma, degree, coef0: Sigmoid(gamma=gamma, coef0=coef0),
    "cosine": lambda gamma, degree, coef0: FeatureKernel(features=normalize),
    "chi2": lambda gamma, degree, coef0: chi2(gamma=gamma),
    "additive_chi2": lambda gamma, degree, coef0: additive_chi2(),
    "precomputed": lambda gamma, degree, coef0: None,
}
#: The names that each of those arguments applies to.
_TAKEN_BY = {
    "gamma": ("poly", "polynomial", "rbf", "laplacian", "sigmoid", "chi2"),
    "degree": ("poly", "polynomial"),
    "coef0": ("poly", "polynomial", "sigmoid"),
}


def encode_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each sample's place among them."""
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y must hold at least two classes, but has one class, {classes.tolist()[0]!r}")
    return classes, codes


def dense(X: Any) -> Any:
    """A sparse matrix as an array, which the engine's tiles need; anything else as it is."""
    if not issparse(X):
        return X
    needed = math.prod(X.shape) * X.dtype.itemsize
    if needed > free_host_memory() // 2:
        raise ValueError(
            f"X is sparse, and its shape {X.shape} needs {format_bytes(needed)} as a dense array"
        )
    return X.toarray()


class KernelMachine(Estimator, ABC):
    """An estimator whose function is a weighted sum of ``kernel`` at some of the training samples."""

    kernel: Any
    gamma: Any
    degree: Any
    coef0: Any
    dtype: Any
    progress: Any
    #: The kernel, or its name with (gamma, degree, coef0), which a file can hold even where that names code.
    _kernel: Kernel | tuple[str, Any, Any, Any]

    @property
    def kernel_(self) -> Kernel | None:
        """The kernel that the model was fitted with, or None if that was precomputed."""
        return (
            self._kernel if isinstance(self._kernel, Kernel) else _NAMED[self._kernel[0]](*self._kernel[1:])
        )

    def set_params(self, **params: Any) -> Self:
        kernel = params.get("kernel", self.kernel)
        for key in params:
            if key.startswith("kernel__") and isinstance(kernel, str):
                raise ValueError(
                    f"cannot set {key} while kernel is the name {kernel!r}: "
                    f"set {key.removeprefix('kernel__')}, or pass a kernel such as Gaussian(gamma=1.0)"
                )
        return super().set_params(**params)

    def _settings(self, **changes: Any) -> Settings:
        """Coefficients are large and cancel, so even float32 inputs are worked on in float64 by default."""
        return super()._settings(**{"dtype": FLOAT64 if self.dtype is None else self.dtype} | changes)

    def _gamma_for(self, X: np.ndarray) -> Any:
        if self.gamma is None:
            return 1.0 if self.kernel == "chi2" else 1 / X.shape[1]
        if not isinstance(self.gamma, str):
            return self.gamma
        if self.gamma == "auto":
            return 1 / X.shape[1]
        if self.gamma != "scale":
            raise ValueError(f"gamma must be a positive number, 'scale' or 'auto', not {self.gamma!r}")
        if self.kernel not in _TAKEN_BY["gamma"]:
            return 1.0
        if X.min() < X.max() and (variance := float(X.var(dtype=np.float64))):
            return 1 / (X.shape[1] * variance)
        warn("X has no spread from which to find gamma='scale', so gamma is 1: give gamma as a number")
        return 1.0

    def _choose_kernel(self, X: np.ndarray) -> Kernel | tuple[str, Any, Any, Any]:
        if isinstance(self.kernel, Kernel):
            unused = changed(self, *_TAKEN_BY)
            own = " and ".join(f"kernel__{name}" for name in unused if name in self.kernel.get_params())
            warn_overridden(f"`kernel={self.kernel!r}`" + f": set {own}" * bool(own), **unused)
            return restated(self.kernel, length_units_of(self, X.shape[1]))
        if not isinstance(self.kernel, str):
            raise TypeError(
                f"kernel must be a gpukern kernel or a name, not {self.kernel!r}; "
                "custom_kernel makes one of a function of two points, and FeatureKernel of a feature map"
            )
        if self.kernel not in _NAMED:
            raise ValueError(f"kernel must be a gpukern kernel or {', '.join(_NAMED)}, not {self.kernel!r}")
        unused = changed(self, *(name for name, takers in _TAKEN_BY.items() if self.kernel not in takers))
        warn_overridden(f"`kernel={self.kernel!r}`", **unused)
        whole = (
            isinstance(self.degree, Real) and not isinstance(self.degree, Integral) and self.degree % 1 == 0
        )
        return self.kernel, self._gamma_for(X), int(self.degree) if whole else self.degree, self.coef0

    def _check_domain(self, X: Any) -> None:
        if self.kernel in ("chi2", "additive_chi2") and isinstance(X, np.ndarray) and (X < 0).any():
            raise ValueError(f"X must not be negative for the {self.kernel} kernel, but holds {X.min():g}")

    def _begin_fit(self, X: np.ndarray) -> tuple[Gram, int]:
        """Set ``kernel_``. Return the training matrix, and the bytes that a solver may hold beside it."""
        budget, settings = divide_budget(self._settings())
        self._kernel = self._choose_kernel(X)
        self._check_domain(X)
        if self.kernel_ is not None:
            return KernelGram(self.kernel_, X, settings), budget
        warn_overridden("`kernel='precomputed'`", geometry=settings["geometry"])
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"with kernel='precomputed', X must be a square matrix, not of shape {X.shape}")
        return PrecomputedGram(X, np.arange(len(X)), np.arange(len(X))), budget

    def _check_points(self, X: Any, *, finite: bool = True, crs: Any = None) -> Any:
        X = super()._check_points(dense(X), finite=finite, crs=crs)
        self._check_domain(X)
        return X

    def _host_points(self, X: Any) -> np.ndarray:
        return self._check_points(on_host("X", X))

    @abstractmethod
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The fitted function's centres, and its coefficients, (N,) or (N, C)."""

    def _end_fit(self) -> Self:
        """With the linear kernel, Σ aᵢ xᵢ·x is w·x: keep each function's weight vector as ``coef_``."""
        self.__dict__.pop("coef_", None)
        if self.kernel_ == Linear():
            centres, coefficients = self._terms()
            self.coef_ = coefficients.T @ centres
        return self

    @property
    def expansion_(self) -> KernelExpansion:
        """The fitted function, without any intercept. A linear one has its weight vectors as centres."""
        check_is_fitted(self)
        if self.kernel_ is None:
            raise AttributeError("a model fitted on a precomputed kernel has no expansion_")
        if hasattr(self, "coef_"):
            identity = np.eye(len(self.coef_)) if self.coef_.ndim == 2 else np.ones(1)
            return KernelExpansion(self.kernel_, np.atleast_2d(self.coef_), identity)
        expansion = KernelExpansion(self.kernel_, *self._terms(), self._settings()["geometry"])
        expansion.units = getattr(self, "units_", ())
        return expansion

    def _evaluate(self, X: Any, support: Any = slice(None)) -> Any:
        """The function at checked points. ``support`` says which training samples are its centres."""
        if self.kernel_ is None:
            return on_host("X", X)[:, support] @ self._terms()[1]
        if hasattr(self, "coef_") and isinstance(X, np.ndarray):
            return X @ self.coef_.T
        return self.expansion_(X, **self._settings())

    def _check_state(self) -> None:
        centres, coefficients = self._terms()
        if self.kernel_ is not None and centres.shape != (len(coefficients), self.n_features_in_):
            raise ValueError(f"centres of shape {centres.shape} have coefficients of {coefficients.shape}")
        self._end_fit()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags
