"""Cholesky's factorisation a panel at a time, since one call of LAPACK could not be interrupted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from gpukern.sizes import pieces

#: LAPACK factors this many rows in well under a second.
_WHOLE = 4096
#: Columns in a panel: enough for the products to run at full speed, and an eighth of the matrix at most.
_PANEL = 512


def factor_in_place(A: np.ndarray, report: Callable[[float], Any]) -> bool:
    """Put L, with L Lᵀ = A, in the lower triangle of a Fortran-ordered ``A``. False if it is not definite."""
    count = len(A)
    for part in pieces(count, count if count <= _WHOLE else _PANEL):
        done, below = slice(part.start), slice(part.stop, None)
        if part.start:
            A[part.start :, part] -= (A[part, done] @ A[part.start :, done].T).T
        corner, failed = lapack.dpotrf(A[part, part], lower=True, clean=False, overwrite_a=True)
        if failed:
            return False
        if part.stop - part.start < count:  # else it was factored in place
            A[part, part] = corner
            A[below, part] = blas.dtrsm(1.0, corner, A[below, part], side=1, lower=True, trans_a=True)
        share = part.stop / count
        report(share**2 * (3 - 2 * share))  # a panel's work is its height times the columns before it
    return True
