"""Solving (S K S + alpha I) u = b without holding K. S is diagonal: the roots of the samples' weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, minres

from gpukern.operations.arguments import DEFAULT_TOL
from gpukern.solvers.gram import Gram

#: Pivots drawn at once: enough for the matrix products to run at full speed.
_PIVOTS = 128
#: The factor grows until what it leaves of the trace is this many alphas, which bounds the condition number.
_LEFT_OVER = 4.0


def low_rank_factor(
    gram: Gram, roots: np.ndarray, alpha: float, budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """F, with FᵀF near S K S, and the diagonal of what it leaves out: Cholesky with random pivots.

    Pivots are drawn in proportion to that diagonal, so they go where the factor is still poor.
    """
    count, random = len(gram), np.random.default_rng(0)
    # Beside r rows of the factor, there are r / 8 of temporaries and the r x r matrix of `Preconditioner`.
    wide = 9 * count / 8
    most = min(int((math.sqrt(wide * wide + budget / 2) - wide) / 2), count // 4)
    factor, rank = np.empty((most, count)), 0
    left = gram.diagonal() * roots**2
    noise = DEFAULT_TOL[gram.dtype] * np.abs(left).max()
    # A negative diagonal means an indefinite kernel, whose factor would only blow up from there.
    while (
        rank < most and left.sum() > _LEFT_OVER * alpha and left.max() > noise and left.min() > -100 * noise
    ):
        odds = np.maximum(left, 0)
        pivots = np.unique(
            random.choice(count, min(_PIVOTS, most - rank, most // 24 + 1), p=odds / odds.sum())
        )
        block = gram.among(pivots).whole() * roots[pivots] * roots[pivots, None]
        block -= factor[:rank, pivots].T @ factor[:rank, pivots]
        # Pivots that nearly repeat one another are dropped, or their difference would be all rounding.
        floor = max(noise, 1e-6 * block.diagonal().max())
        lower, order, found, _ = scipy.linalg.lapack.dpstrf(block, tol=floor, lower=True)
        if not found:
            break
        pivots, rows = pivots[order[:found] - 1], factor[rank : rank + found]
        gram.rows(pivots, rows)
        rows *= roots
        rows *= roots[pivots, None]
        rows -= factor[:rank, pivots].T @ factor[:rank]
        rows[:] = scipy.linalg.solve_triangular(lower[:found, :found], np.eye(found), lower=True) @ rows
        left -= np.einsum("ij,ij->j", rows, rows)
        rank += found
    return factor[:rank], np.maximum(left, 0)


class Preconditioner:
    """The inverse of FᵀF + shift I, by the Woodbury identity, up to a constant factor."""

    def __init__(self, factor: np.ndarray, shift: float) -> None:
        self._factor, small = factor, factor @ factor.T
        # The identity subtracts numbers that differ by shift / trace, which must stay above rounding.
        small[np.diag_indices_from(small)] += max(shift, 1e-13 * np.trace(small))
        if len(factor):
            self._small = scipy.linalg.cho_factor(small.T, overwrite_a=True, check_finite=False)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        if not len(self._factor):
            return vectors.copy()
        inner = scipy.linalg.cho_solve(self._small, self._factor @ vectors, check_finite=False)
        return vectors - (inner.T @ self._factor).T


class Outcome(NamedTuple):
    solution: np.ndarray
    iterations: int
    residual: float  # the worst column's, over the norm of its b
    definite: bool


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def solve(
    multiply: Callable[[np.ndarray], np.ndarray],
    precondition: Preconditioner,
    b: np.ndarray,
    tol: float,
    limit: int,
    report: Callable[[float], Any],
) -> Outcome:
    """Conjugate gradients on all columns of ``b`` at once; MINRES if the matrix proves indefinite.

    The recurrence's residual drifts from the true one, so that is computed, and the run restarted from it.
    """
    norms = np.linalg.norm(b, axis=0)
    residual = b / np.where(norms > 0, norms, 1)
    b, x, done, definite, worst = residual.copy(), np.zeros_like(b), 0, True, float(norms.any())
    while worst > tol and done < limit:
        if definite:
            change, steps, definite = _conjugate(multiply, precondition, residual, tol, limit - done, report)
        if not definite:
            change, steps = _minimal_residual(multiply, precondition, residual, tol, limit - done)
        x += change
        done, residual = done + steps, b - multiply(x)
        before, worst = worst, float(np.linalg.norm(residual, axis=0).max())
        if not worst < before / 2:  # the products' rounding allows no better
            break
    return Outcome(x * norms, done, worst, definite)


def _conjugate(
    multiply: Callable[[np.ndarray], np.ndarray],
    precondition: Preconditioner,
    b: np.ndarray,
    tol: float,
    limit: int,
    report: Callable[[float], Any],
) -> tuple[np.ndarray, int, bool]:
    x, residual, direction = np.zeros_like(b), b.copy(), np.zeros_like(b)
    previous = np.ones(b.shape[1])
    for done in range(limit):
        norms = np.linalg.norm(residual, axis=0)
        (live,) = np.nonzero(norms > tol)
        if not len(live):
            return x, done, True
        report(math.log(norms.max()) / math.log(tol))
        z = precondition(residual[:, live])
        current = _dots(residual[:, live], z)
        p = direction[:, live] = z + direction[:, live] * (current / previous[live])
        image = multiply(p)
        curvature = _dots(p, image)
        if (curvature <= 0).any():
            return x, done, False
        x[:, live] += current / curvature * p
        residual[:, live] -= current / curvature * image
        previous[live] = current
    return x, limit, True


def _minimal_residual(
    multiply: Callable[[np.ndarray], np.ndarray],
    precondition: Preconditioner,
    b: np.ndarray,
    tol: float,
    limit: int,
) -> tuple[np.ndarray, int]:
    A, M = (
        LinearOperator((len(b), len(b)), lambda v, f=f: f(v.reshape(-1, 1)), dtype=np.float64)
        for f in (multiply, precondition)
    )
    x, most = np.empty_like(b), 1
    for column in range(b.shape[1]):
        steps: list[None] = []
        # SciPy measures the residual against |A| |x|, which is far more than |b|.
        x[:, column], _ = minres(
            A, b[:, column], rtol=tol * 1e-4, maxiter=limit, M=M, callback=lambda _, s=steps: s.append(None)
        )
        most = max(most, len(steps))
    return x, most
