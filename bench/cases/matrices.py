"""Each matrix is between two sets of uniform points, of which every hundredth is in both.

A squared distance's error is a share of the largest in its row, and ours must be exactly 0 between equal
points. A kernel entry's error is relative. Every tool allocates its result within the call.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench import oracle
from bench.case import Accuracy, Case, Tool
from bench.targets import Faster
from bench.workloads import DTYPES, on_host, typical_bandwidth, uniform

TITLE = "Matrices"

_SIDE = 10_000
Call = Callable[[], Any]


def two_sets(side: int, dim: int, dtype: str, quick: bool) -> SimpleNamespace:
    side = min(side, 200) if quick else side
    X, Y = uniform(side, dim, dtype), uniform(side, dim, dtype, seed=1)
    Y[::100] = X[::100]
    return SimpleNamespace(X=X, Y=Y, bandwidth=typical_bandwidth(dim))


def _rows(data: SimpleNamespace, result: Any) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of a result, half of them with an equal point, and their true squared distances."""
    rows = np.unique(np.linspace(0, len(data.X) - 1, 12, dtype=int))
    rows = np.union1d(rows, rows // 100 * 100)
    return on_host(result[rows]), np.array(list(oracle.squared_distances(data.X[rows], data.Y)))


def _sqdist_error(data: SimpleNamespace, result: np.ndarray) -> Accuracy:
    found, truth = _rows(data, result)
    error = float((np.abs(found - truth) / truth.max(axis=1, keepdims=True)).max())
    exact = not result.diagonal()[::100].any() and result.min() >= 0
    return Accuracy(error, bool(exact and error <= oracle.TOL[data.X.dtype.name]))


def gaussian_error(data: SimpleNamespace, result: Any) -> Accuracy:
    found, squared = _rows(data, result)
    error = float(np.abs(found / np.exp(-0.5 * squared / data.bandwidth**2) - 1).max())
    return Accuracy(error, error <= oracle.TOL[data.X.dtype.name])


def _our_sqdist(data: SimpleNamespace) -> Call:
    return lambda: gk.sqdist(data.X, data.Y)


def _our_gaussian(data: SimpleNamespace) -> Call:
    kernel = gk.Gaussian(bandwidth=data.bandwidth)
    return lambda: gk.kernel_matrix(kernel, data.X, data.Y)


def _cdist(data: SimpleNamespace) -> Call:
    from scipy.spatial.distance import cdist

    return lambda: cdist(data.X, data.Y, "sqeuclidean")


def _euclidean_distances(data: SimpleNamespace) -> Call:
    from sklearn.metrics.pairwise import euclidean_distances

    return lambda: euclidean_distances(data.X, data.Y, squared=True)


def _rbf_kernel(data: SimpleNamespace) -> Call:
    from sklearn.metrics.pairwise import rbf_kernel

    return lambda: rbf_kernel(data.X, data.Y, gamma=0.5 / data.bandwidth**2)


_CDIST = Tool("scipy", _cdist, note="cdist: one thread, always float64")
_EUCLIDEAN = Tool("scikit-learn", _euclidean_distances, note="euclidean_distances", once=True)
_RBF = Tool("scikit-learn", _rbf_kernel, note="rbf_kernel", once=True)


def _case(gaussian: bool, side: int, dim: int, dtype: str, peer: Tool, factor: float) -> Case:
    name = "small" if side < _SIDE else f"{'gaussian' if gaussian else 'sqdist'}-{dim}d"
    return Case(
        name=f"matrices/{name}-{dtype}",
        title=f"{'Gaussian matrix' if gaussian else 'Squared distances'}, {side:,}², d = {dim}, {dtype}",
        workload=partial(two_sets, side, dim, dtype),
        tools=[Tool("gpukern", _our_gaussian if gaussian else _our_sqdist), peer],
        error=gaussian_error if gaussian else _sqdist_error,
        targets=[Faster(factor, than=peer.name)],
        together=side < _SIDE,
        dtype=dtype,
        pairs=side**2,
        flops=2 * side**2 * dim,
        bytes=side**2 * np.dtype(dtype).itemsize,
    )


CASES = [
    _case(gaussian, side, dim, dtype, peer, factor)
    for gaussian, side, dim, peer, factor in (
        (False, _SIDE, 3, _CDIST, 2.5),
        (True, _SIDE, 3, _RBF, 6),
        (False, _SIDE, 100, _EUCLIDEAN, 1),
        (True, _SIDE, 100, _RBF, 1),
        (False, _SIDE, 784, _EUCLIDEAN, 1),
        (True, _SIDE, 784, _RBF, 1),
        (True, 100, 3, _RBF, 1),
    )
    for dtype in DTYPES
]
