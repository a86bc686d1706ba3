"""Whether a function is a kernel, as far as some points can show."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from gpukern.engine.job import Progress
from gpukern.kernels.base import Kernel
from gpukern.operations.arguments import DEFAULT_TOL, FLOAT64, Call, Settings, ShowProgress, on_host
from gpukern.solvers.gram import Gram, KernelGram, divide_budget, too_little_memory

#: Points whose eigenvalues LAPACK finds in about a second.
_MOST_DENSE = 2000
#: Vectors in one product with the matrix. A few cost little more than one.
_BLOCK = 8
_MOST_PRODUCTS = 30
#: The search ends once an eigenvalue lies within this share of the matrix's norm from its estimate.
_SETTLED = 1e-7


@dataclass(frozen=True, eq=False)
class KernelReport:
    """What `check_kernel` found. It is true if the matrix is symmetric and positive semi-definite.

    ``asymmetry`` is the largest difference found between k(x, y) and k(y, x), or between uᵀKv and vᵀKu for
    unit vectors. ``smallest_eigenvalue`` is that of the matrix's symmetric part; if ``matrix_free``, it is
    an upper bound. ``witness`` is a unit vector v with vᵀKv negative beyond rounding, or None.
    """

    symmetric: bool
    asymmetry: float
    positive_semidefinite: bool
    smallest_eigenvalue: float
    witness: np.ndarray | None = field(repr=False)
    matrix_free: bool

    def __bool__(self) -> bool:
        return self.symmetric and self.positive_semidefinite

    def __str__(self) -> str:
        symmetry = "symmetric" if self.symmetric else f"not symmetric (by {self.asymmetry:.3g})"
        sign = "not " * (not self.positive_semidefinite) + "positive semi-definite"
        value = "at most " * self.matrix_free + f"{self.smallest_eigenvalue:.3g}"
        return f"{symmetry}, {sign}: the smallest eigenvalue is {value}"


class _Finding(NamedTuple):
    value: float  # vᵀKv
    vector: np.ndarray
    asymmetry: float
    rounding: float  # how far off one entry of the matrix may be

    @property
    def convicts(self) -> bool:
        return bool(self.value < -self.rounding * np.abs(self.vector).sum() ** 2)


def dense_size(budget: int, most: int = _MOST_DENSE) -> int:
    """How many points `examine` can take within ``budget``: it holds three matrices."""
    return max(min(math.isqrt(budget // 24), most), 2)


def examine(gram: Gram, tol: float) -> _Finding:
    """The least eigenvalue of a matrix that fits, whose entries are right to ``tol`` of the largest."""
    K = gram.whole()
    largest = max(K.max(), -K.min())
    asymmetry = (K - K.T).max()
    vector = scipy.linalg.eigh((K + K.T).T, subset_by_index=(0, 0), overwrite_a=True)[1][:, 0]
    return _Finding(float(vector @ K @ vector), vector, float(asymmetry), tol * largest)


def _search(gram: Gram, start: _Finding, vectors: int, bar: Progress) -> _Finding:
    """Block Lanczos from ``start`` and some random vectors, restarted when ``vectors`` are held."""
    count, operator, block = len(gram), gram.operator(), min(_BLOCK, vectors // 3)
    basis, images, used = np.empty((vectors, count)), np.empty((vectors, count)), 0
    new = np.random.default_rng(0).standard_normal((block, count))
    # Mixed in, ``start`` is still in the block's span, and its zeros do not split the product by columns.
    new[0], asymmetry, norm = start.vector + new[1] / math.sqrt(count), 0.0, 0.0
    for _ in range(_MOST_PRODUCTS):
        for _ in range(2):  # one pass leaves the rounding of a residual that is itself rounding
            new = np.linalg.qr((new - (new @ basis[:used].T) @ basis[:used]).T)[0].T
        basis[used : used + block], images[used : used + block] = new, (operator @ new.T).T
        used += block
        projected = basis[:used] @ images[:used].T
        if not np.isfinite(projected).all():
            raise gram.not_finite()
        asymmetry = max(asymmetry, (projected - projected.T).max())
        values, mixtures = np.linalg.eigh((projected + projected.T) / 2)
        norm = max(norm, np.abs(values).max())
        lowest = mixtures[:, :block].T @ basis[:used]
        new = mixtures[:, :block].T @ images[:used] - values[:block, None] * lowest
        bar.advance(1 / _MOST_PRODUCTS)
        # A vector near the null space has a small residual at once, which says nothing of lower ones.
        if values[0] < 0 and np.linalg.norm(new[0]) <= min(_SETTLED * norm, -values[0] / 100):
            break
        if used + block > vectors:
            kept = mixtures[:, : vectors // 3].T
            basis[: len(kept)], images[: len(kept)] = kept @ basis[:used], kept @ images[:used]
            used = len(kept)
    rounding = max(start.rounding, DEFAULT_TOL[FLOAT64] * np.abs(gram.diagonal()).max())
    return _Finding(float(lowest[0] @ (operator @ lowest[0])), lowest[0], float(asymmetry), rounding)


def _report(finding: _Finding) -> KernelReport:
    symmetric = bool(finding.asymmetry <= 2 * finding.rounding)
    witness = finding.vector if finding.convicts else None
    return KernelReport(symmetric, finding.asymmetry, witness is None, finding.value, witness, False)


def check_kernel(
    k: Kernel,
    X: Any,
    *,
    backend: str | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    progress: ShowProgress = False,
) -> KernelReport:
    """Whether the matrix of ``k`` on the points ``X`` is symmetric and positive semi-definite.

    A failure proves that ``k`` is no valid kernel; a pass speaks for these points only. The work is done in
    float64, and nothing that rounding could explain counts against the kernel. Beyond 2,000 points, or
    what ``memory`` holds, the matrix is never stored.
    """
    settings = Settings(backend=backend, memory=memory, dtype=FLOAT64, threads=threads, progress=progress)
    budget, settings = divide_budget(settings)
    with Call(()) as call:
        X = call.samples(on_host("X", X), "X")
    gram, size = KernelGram(call.kernel(k, X.shape[1]), X, settings), dense_size(budget)
    if len(X) <= size:
        return _report(examine(gram, DEFAULT_TOL[FLOAT64]))

    # The basis, its images, and temporaries of as much again.
    vectors = min(budget // (40 * len(X)), _BLOCK * _MOST_PRODUCTS, len(X) // 2)
    if vectors < 6:
        raise too_little_memory(6 * 40 * len(X), f"to check a kernel on {len(X):,} points")
    # A witness among some of the points is one among all, and LAPACK finds fainter ones than Lanczos does.
    some = np.random.default_rng(0).choice(len(X), size, replace=False)
    part, padded = examine(gram.among(some), DEFAULT_TOL[FLOAT64]), np.zeros(len(X))
    padded[some] = part.vector
    part = part._replace(vector=padded)
    with Progress(progress) as bar:
        whole = _search(gram, part, vectors, bar)
    return replace(
        _report(min(part, whole, key=lambda finding: (not finding.convicts, finding.value))),
        symmetric=_report(part).symmetric and bool(whole.asymmetry <= 2 * whole.rounding * len(X)),
        asymmetry=max(part.asymmetry, whole.asymmetry),
        matrix_free=True,
    )
