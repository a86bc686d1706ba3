"""A kernel matrix that SciPy's iterative solvers can use without its ever being stored."""

from __future__ import annotations

import functools
from typing import Any, Unpack

import numpy as np
from scipy.sparse.linalg import LinearOperator

from gpukern.kernels.base import Kernel, require_kernel, restated
from gpukern.operations.arguments import Call, Settings, on_host
from gpukern.operations.prepared import PreparedPlan


class KernelOperator(LinearOperator):
    """The matrix ``k(X[i], Y[j])`` as a `scipy.sparse.linalg.LinearOperator` on host vectors.

    It takes the keywords of `kernel_sum`. Products have the operator's ``dtype``, whatever the vector's.
    They share one prepared plan, so ``X`` and ``Y`` must not be changed while it is in use.
    """

    def __init__(
        self,
        k: Kernel,
        X: Any,
        Y: Any = None,
        *,
        method: str = "auto",
        tol: float | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        with Call((X, Y), **settings) as call:
            require_kernel("k", k)
            Y = None if Y is None else call.plain("Y", Y)
            rows = call.samples(X, "X")
            samples = rows if Y is None else call.samples(Y, "Y", like=("X", rows))
            self.kernel = restated(k, call.length_units(rows.shape[1]))
            call.kernel(self.kernel, rows.shape[1]).bandwidths(rows.shape[1])
            call.tolerance(tol)
        self._points = (X, X if Y is None else Y) if call.on_device else (rows, samples)
        self._options: dict[str, Any] = {**settings, "method": method, "tol": tol, "dtype": call.result_type}
        self._options["geometry"] = call.geometry
        super().__init__(call.result_type, (len(rows), len(samples)))

    @functools.cached_property
    def _forward(self) -> PreparedPlan:
        return PreparedPlan(self.kernel, *self._points, lazy=True, **self._options)

    @functools.cached_property
    def _backward(self) -> PreparedPlan:
        """Kernels are symmetric, k(x, y) = k(y, x), so the transpose swaps the two sets of points."""
        X, Y = self._points
        return self._forward if X is Y else PreparedPlan(self.kernel, Y, X, lazy=True, **self._options)

    def _matmat(self, vectors: np.ndarray) -> np.ndarray:
        return _product(self._forward, vectors)

    def _rmatmat(self, vectors: np.ndarray) -> np.ndarray:
        return _product(self._backward, vectors)

    _matvec, _rmatvec = _matmat, _rmatmat

    def __getstate__(self) -> dict[str, Any]:
        """A copy prepares for itself."""
        return {name: value for name, value in vars(self).items() if name not in ("_forward", "_backward")}


def _product(plan: PreparedPlan, vectors: np.ndarray) -> np.ndarray:
    if np.iscomplexobj(vectors):
        return _product(plan, vectors.real) + 1j * _product(plan, vectors.imag)
    return on_host("the product", plan.sum(np.asarray(vectors)))
