"""A kernel matrix that SciPy's iterative solvers can use without its ever being stored."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
from scipy.sparse.linalg import LinearOperator

from gpukern.kernels.base import Kernel, require_kernel
from gpukern.operations.arguments import Call, Settings
from gpukern.operations.sums import kernel_sum


class KernelOperator(LinearOperator):
    """The matrix ``k(X[i], Y[j])`` as a `scipy.sparse.linalg.LinearOperator` on host vectors.

    It takes the keywords of `kernel_sum`. Products have the operator's ``dtype``, whatever the vector's.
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
            self.kernel = require_kernel("k", k)
            rows = call.samples(X, "X")
            samples = rows if Y is None else call.samples(Y, "Y", like=("X", rows))
            k.bandwidths(rows.shape[1])
            call.tolerance(tol)
        self._call, self._points = call, (X, X if Y is None else Y) if call.on_device else (rows, samples)
        self._options: dict[str, Any] = {**settings, "method": method, "tol": tol, "dtype": call.result_type}
        super().__init__(call.result_type, (len(rows), len(samples)))

    def _product(self, rows: Any, samples: Any, vectors: np.ndarray) -> np.ndarray:
        if np.iscomplexobj(vectors):
            return self._product(rows, samples, vectors.real) + 1j * self._product(
                rows, samples, vectors.imag
            )
        product = kernel_sum(self.kernel, rows, samples, np.asarray(vectors), **self._options)
        if self._call.on_device:
            with self._call.again() as backend:
                return backend.to_host(backend.adopt(product))
        return product

    def _matmat(self, vectors: np.ndarray) -> np.ndarray:
        return self._product(*self._points, vectors)

    def _rmatmat(self, vectors: np.ndarray) -> np.ndarray:
        """Kernels are symmetric, k(x, y) = k(y, x), so the transpose swaps the two sets of points."""
        return self._product(*reversed(self._points), vectors)  # type: ignore[call-arg]

    _matvec, _rmatvec = _matmat, _rmatmat
