"""Kernel ridge regression."""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import scipy.linalg
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from gpukern.engine.job import Progress
from gpukern.geometry.spaces import Geometry
from gpukern.kernels.base import Kernel
from gpukern.models.base import Regressor, all_or_nothing
from gpukern.models.machines.machine import KernelMachine, dense
from gpukern.operations.arguments import FLOAT32, ShowProgress, positive_number, whole_number
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.operations.training import check_weights
from gpukern.solvers import cholesky, conjugate
from gpukern.solvers.gram import Gram, too_little_memory

#: Arrays the size of the targets that conjugate gradients holds at once, temporaries included.
_VECTORS = 14


class KernelRidge(Regressor, KernelMachine):
    """Least squares plus ``alpha`` times the function's squared norm, as scikit-learn's estimator has it.

    ``kernel`` is a gpukern kernel, which ``kernel_params`` may change, or a scikit-learn name that takes
    ``gamma``, ``degree`` and ``coef0``. There is no intercept. ``solver="auto"`` is ``"cholesky"`` while
    the matrix fits ``memory``, and else ``"cg"``: preconditioned conjugate gradients that never store it,
    and run until the residual is within ``tol`` of the targets' norm, or warn after ``max_iter`` products.

    Beside ``dual_coef_`` and ``X_fit_``, a fit sets ``kernel_``, ``expansion_``, ``solver_``, ``n_iter_``,
    ``residual_`` (that share, measured afresh; None after Cholesky) and, with the linear kernel, ``coef_``.
    """

    _fitted = ("_kernel", "X_fit_", "dual_coef_", "solver_", "n_iter_", "residual_")
    residual_: float | None

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: Any = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 1000,
        backend: str | None = None,
        memory: int | str | None = None,
        dtype: Any = None,
        threads: int | None = None,
        progress: ShowProgress = False,
        geometry: Geometry | None = None,
    ) -> None:
        self.alpha, self.kernel, self.kernel_params = alpha, kernel, kernel_params
        self.gamma, self.degree, self.coef0 = gamma, degree, coef0
        self.solver, self.tol, self.max_iter = solver, tol, max_iter
        self.backend, self.memory, self.dtype = backend, memory, dtype
        self.threads, self.progress, self.geometry = threads, progress, geometry

    def _choose_kernel(self, X: np.ndarray) -> Any:
        kernel = super()._choose_kernel(X)
        if isinstance(kernel, Kernel):
            return kernel.replace(**self.kernel_params or {})
        warn_overridden(f"`kernel={self.kernel!r}`", kernel_params=self.kernel_params or None)
        return kernel

    def set_params(self, **params: Any) -> Self:
        super().set_params(**params)
        stated = set(self.kernel_params) if isinstance(self.kernel_params, dict) else set()
        if stated & {"gamma", "bandwidth"}:  # two ways to state one width
            stated |= {"gamma", "bandwidth"}
        hidden = {key: params.get(key) for key in sorted(f"kernel__{name}" for name in stated)}
        warn_overridden(f"`kernel_params={self.kernel_params!r}`", **hidden)
        return self

    def _alphas(self, columns: int) -> np.ndarray:
        if isinstance(self.alpha, Kernel):
            raise TypeError(f"the first argument is alpha, as in scikit-learn: write kernel={self.alpha!r}")
        alphas = np.atleast_1d(self.alpha)
        if alphas.dtype.kind not in "iuf" or not (np.isfinite(alphas) & (alphas >= 0)).all():
            raise ValueError(f"alpha must be finite and not negative, not {self.alpha!r}")
        if alphas.shape not in ((1,), (columns,)):
            raise ValueError(
                f"alpha must be one number, or one for each of {columns} targets, not {self.alpha!r}"
            )
        return np.full(columns, alphas, np.float64)

    def _choose_solver(self, count: int, columns: int, budget: int) -> str:
        if self.solver not in ("auto", "cholesky", "cg"):
            raise ValueError(f"solver must be auto, cholesky or cg, not {self.solver!r}")
        if self.solver == "cholesky":
            warn_overridden("`solver='cholesky'`", **changed(self, "tol", "max_iter"))
        needs = {"cholesky": 8 * count * (count + 4 * columns), "cg": 8 * count * _VECTORS * columns}
        solver = self.solver if self.solver != "auto" else "cholesky" if needs["cholesky"] <= budget else "cg"
        if needs[solver] > budget:
            raise too_little_memory(needs[solver], f"for solver={solver!r} on {count:,} samples")
        return solver

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if positive_number("tol", self.tol) >= 1:
            raise ValueError(f"tol must be less than 1, not {self.tol!r}")
        whole_number("max_iter", self.max_iter, 1)
        X, y = self._check_regression(dense(X), y)
        targets, weights = y.reshape(len(y), -1), check_weights(sample_weight, len(y))
        alphas = self._alphas(targets.shape[1])
        gram, budget = self._begin_fit(X)
        # Scaling rows and columns by the weights' roots keeps the system symmetric.
        roots = np.ones(len(y)) if weights is None else np.sqrt(weights, dtype=np.float64)
        self.solver_ = self._choose_solver(len(y), len(alphas), budget)
        self.n_iter_, self.residual_ = 1, None
        blas = nullcontext() if self.threads is None else threadpool_limits(self.threads, "blas")
        with blas, Progress(self.progress) as bar:
            if self.solver_ == "cholesky":
                solution = self._factor(gram, roots, alphas, targets * roots[:, None], bar)
            else:
                solution = self._iterate(gram, roots, alphas, targets * roots[:, None], budget, bar)
        self.dual_coef_ = (solution * roots[:, None]).reshape(y.shape)
        self.X_fit_ = X if self.kernel_ is None else X.copy()
        return self._end_fit()

    def _factor(
        self, gram: Gram, roots: np.ndarray, alphas: np.ndarray, b: np.ndarray, bar: Progress
    ) -> np.ndarray:
        def system(alpha: float) -> np.ndarray:
            """In Fortran order, so that LAPACK works in place."""
            A = gram.whole()
            if (roots != 1).any():
                A *= roots
                A *= roots[:, None]
            A[np.diag_indices_from(A)] += alpha
            return A.T

        for alpha in np.unique(alphas):
            own, A = alphas == alpha, system(alpha)
            definite = cholesky.factor_in_place(A, bar.part(own.mean()))
            if definite:
                b[:, own] = scipy.linalg.cho_solve((A, True), b[:, own], check_finite=False)
            del A  # before another is made
            if not definite:
                self._warn_indefinite("least squares")
                b[:, own] = _least_squares(system(alpha), b[:, own])
        return b

    def _iterate(
        self, gram: Gram, roots: np.ndarray, alphas: np.ndarray, b: np.ndarray, budget: int, bar: Progress
    ) -> np.ndarray:
        factor, left = conjugate.low_rank_factor(gram, roots, alphas.min(), budget - _VECTORS * b.nbytes)
        K, S, outcomes = gram.operator(), roots[:, None], []
        for alpha in np.unique(alphas):

            def multiply(vectors: np.ndarray, alpha: float = alpha) -> np.ndarray:
                image = S * (K @ (S * vectors)) + alpha * vectors
                if not np.isfinite(image).all():
                    raise gram.not_finite()
                return image

            own = alphas == alpha
            precondition = conjugate.Preconditioner(factor, alpha + left.mean())
            gauge = bar.part(own.mean())
            outcomes.append(
                conjugate.solve(multiply, precondition, b[:, own], self.tol, self.max_iter, gauge)
            )
            b[:, own] = outcomes[-1].solution
            del precondition
        self.n_iter_ = max(outcome.iterations for outcome in outcomes)
        self.residual_ = max(outcome.residual for outcome in outcomes)
        if not all(outcome.definite for outcome in outcomes):
            self._warn_indefinite("MINRES")
        if self.residual_ > self.tol:
            warnings.warn(
                f"the residual is {self.residual_:.3g} after {self.n_iter_:,} iterations, against "
                f"tol={self.tol:g}: raise alpha, memory, max_iter or tol",
                ConvergenceWarning,
                stacklevel=4,
            )
        return b

    def _warn_indefinite(self, remedy: str) -> None:
        warnings.warn(
            f"the matrix of {self.kernel_ or 'the precomputed kernel'} plus alpha={self.alpha!r} is "
            f"singular or indefinite, and is solved by {remedy} instead",
            RuntimeWarning,
            stacklevel=5,
        )

    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        return self.X_fit_, self.dual_coef_

    def predict(self, X: Any) -> Any:
        """(M,) or (M, C), like the targets. For a `Grid`, call ``expansion_``."""
        X = self._check_points(X)
        values = self._evaluate(X)
        narrow = self.dtype is None and isinstance(X, np.ndarray) and X.dtype == self.X_fit_.dtype == FLOAT32
        return values.astype(FLOAT32) if narrow else values


def _least_squares(A: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The solution of least norm. `scipy.linalg.lstsq` would copy the matrix, whatever it is allowed."""
    cutoff = len(A) * np.finfo(np.float64).eps
    work, integers, _ = scipy.linalg.lapack.dgelsd_lwork(*A.shape, b.shape[1], cutoff)
    solution, _, _, failed = scipy.linalg.lapack.dgelsd(A, b, int(work), integers, cutoff, overwrite_a=True)
    if failed:
        raise ValueError("the kernel matrix is too ill-conditioned to solve: raise alpha")
    return solution
