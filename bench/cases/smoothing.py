"""For a bandwidth search, the error is how far the reported leave-one-out error is from a float64 oracle's at
the same bandwidths, as a share of it; `held_out_error` is the oracle's. For a density, it is the largest
error in the logarithm. For a grid, it is the largest at sampled nodes, as a share of the values' range.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench import oracle
from bench.case import Case, Tool
from bench.targets import Faster, Within

TITLE = "Bandwidth selection, density and local-linear grids"

_UNIT = [(0, 1), (0, 1)]
#: The peers evaluate a density at one point in this many.
_PEER_SHARE = 200


def _surface(count: int, dtype: Any, **more: Any) -> SimpleNamespace:
    rng = np.random.default_rng(0)
    X = rng.random((count, 2))
    y = np.sin(12 * X[:, 0]) * np.cos(7 * X[:, 1]) + rng.normal(0, 0.3, count)
    return SimpleNamespace(X=X.astype(dtype), y=y.astype(dtype), **more)


def _select(data: SimpleNamespace) -> Callable[[], Any]:
    select_bandwidth = gk.select_bandwidth

    def select() -> tuple[Any, float]:
        found = select_bandwidth(data.X, data.y)
        return found.bandwidth, found.error

    return select


def _cv_ls(data: SimpleNamespace) -> Callable[[], Any]:
    from statsmodels.nonparametric.kernel_regression import KernelReg

    def select() -> tuple[Any, None]:
        with warnings.catch_warnings(action="ignore"):
            return np.abs(KernelReg(data.y, data.X, "cc", reg_type="lc", bw="cv_ls").bw), None

    return select


def _held_out_error(data: SimpleNamespace, bandwidth: Any) -> float:
    total = 0.0
    for row, squared in enumerate(oracle.squared_distances(data.X, data.X, np.array(bandwidth))):
        squared[row] = np.inf
        weights = np.exp((squared.min() - squared) / 2)
        total += (weights @ data.y / weights.sum() - data.y[row]) ** 2
    return total / len(data.X)


def _selection_error(data: SimpleNamespace, result: Any) -> float:
    bandwidth, reported = result
    return math.nan if reported is None else abs(reported / _held_out_error(data, bandwidth) - 1)


def _selection_facts(data: SimpleNamespace, result: Any) -> dict[str, Any]:
    return {"held_out_error": _held_out_error(data, result[0])}


def _large_selection_error(data: SimpleNamespace, result: Any) -> float:
    """Too many pairs for the oracle, so judge the pass that gave the error, at sampled rows."""
    from gpukern.operations.estimates import held_out_smooth

    bandwidth, reported = result
    y = data.y.astype(np.float64)
    predicted = held_out_smooth(gk.Gaussian(bandwidth=bandwidth), data.X, data.y)
    errors = [abs(reported / np.mean((predicted - y) ** 2) - 1)]
    rows = oracle.some_rows(len(y), data.X)
    for row, squared in zip(
        rows, oracle.squared_distances(data.X[rows], data.X, np.array(bandwidth)), strict=True
    ):
        squared[row] = np.inf
        weights = np.exp((squared.min() - squared) / 2)
        errors.append(abs(weights @ y / weights.sum() - predicted[row]) / np.ptp(y))
    return float(max(errors))


def _build(degree: int) -> Callable[[SimpleNamespace], Callable[[], Any]]:
    def prepare(data: SimpleNamespace) -> Callable[[], Any]:
        model = gk.GridRegressor(gk.Gaussian(bandwidth=data.h), shape=data.side, bounds=_UNIT, degree=degree)
        return lambda: model.fit(data.X, data.y).values_

    return prepare


def _grid_error(data: SimpleNamespace, values: np.ndarray) -> Any:
    return oracle.grid_accuracy(
        "gaussian", data.h, 2 * [np.linspace(0, 1, data.side)], data.X, data.y, values
    )


def _plane_error(data: SimpleNamespace, values: np.ndarray) -> float:
    X, y, errors = data.X.astype(np.float64), data.y.astype(np.float64), []
    for flat in oracle.some_rows(values.size, X):
        index = np.unravel_index(flat, values.shape)
        offsets = (X - np.array(index) / (data.side - 1)) / data.h
        squared = np.einsum("ij,ij->i", offsets, offsets)
        near = np.flatnonzero(squared < squared.min() + 120)
        root = np.exp(-squared[near] / 4)
        design = np.column_stack([root, offsets[near] * root[:, None]])
        errors.append(abs(np.linalg.lstsq(design, y[near] * root)[0][0] - values[index]))
    return float(np.max(errors) / np.ptp(y))


def _clusters(quick: bool) -> SimpleNamespace:
    """Whitened, so that SciPy's covariance-shaped kernel is the round one that the others use."""
    rng, count = np.random.default_rng(0), 1_000 if quick else 100_000
    both = rng.normal(0, 2, (5, 2))[rng.integers(5, size=2 * count)] + rng.normal(size=(2 * count, 2))
    both = both @ np.linalg.cholesky(np.linalg.inv(np.cov(both[:count].T)))
    return SimpleNamespace(X=both[:count], points=both[count:], h=count ** (-1 / 6))


def _density(data: SimpleNamespace) -> Callable[[], Any]:
    model = gk.KernelDensity()
    return lambda: model.fit(data.X).score_samples(data.points)


def _scipy_density(data: SimpleNamespace) -> Callable[[], Any]:
    from scipy.stats import gaussian_kde

    peer = gaussian_kde(data.X.T)
    return lambda: np.log(peer(data.points[: len(data.points) // _PEER_SHARE].T))


def _sklearn_density(data: SimpleNamespace) -> Callable[[], Any]:
    from sklearn.neighbors import KernelDensity

    peer = KernelDensity(bandwidth=data.h).fit(data.X)
    return lambda: peer.score_samples(data.points[: len(data.points) // _PEER_SHARE])


def _density_error(data: SimpleNamespace, logs: np.ndarray) -> float:
    from scipy.special import logsumexp

    rows = oracle.some_rows(len(logs), data.X)
    sums = [
        logsumexp(-squared / 2) for squared in oracle.squared_distances(data.points[rows], data.X, data.h)
    ]
    return float(np.abs(logs[rows] - sums + math.log(len(data.X) * 2 * math.pi * data.h**2)).max())


def _million(quick: bool) -> SimpleNamespace:
    if quick:
        return _surface(400, np.float32, side=32, h=0.1)
    return _surface(1_000_000, np.float32, side=2048, h=0.01)


_ONE_THREAD: dict[str, Any] = {"once": True, "note": "one thread"}
_SEARCH = Tool("gpukern", _select, error=_large_selection_error, note="the error is of its last pass")

CASES = [
    Case(
        name="smoothing/bandwidth",
        title="Leave-one-out bandwidths for 2,000 2-D samples, float64",
        workload=lambda quick: _surface(60 if quick else 2_000, np.float64),
        tools=[
            Tool("gpukern", _select, facts=_selection_facts),
            Tool("statsmodels", _cv_ls, needs="statsmodels", facts=_selection_facts, **_ONE_THREAD),
        ],
        error=_selection_error,
        tolerance=1e-9,
        targets=[Faster(100, than="statsmodels"), Within(1, of="statsmodels", measure="held_out_error")],
    ),
    Case(
        name="smoothing/bandwidth-million",
        title="Bandwidths for a million 2-D samples, beside their 2048² grid at h = 0.01, float32",
        workload=_million,
        tools=[_SEARCH, Tool("gpukern-grid", _build(0), error=_grid_error)],
        tolerance=1e-5,
        targets=[Within(30, of="gpukern-grid")],
        together=True,
        repeats=2,
    ),
    Case(
        name="smoothing/density",
        title="The log-density of 100,000 2-D samples at 100,000 points, by Scott's rule, float64",
        workload=_clusters,
        tools=[
            Tool("gpukern", _density),
            Tool("scipy", _scipy_density, extrapolate=_PEER_SHARE, **_ONE_THREAD),
            Tool("scikit-learn", _sklearn_density, extrapolate=_PEER_SHARE, **_ONE_THREAD),
        ],
        error=_density_error,
        tolerance=1e-11,
        targets=[Faster(20, than=["scipy", "scikit-learn"])],
    ),
    Case(
        name="smoothing/local-linear",
        title="A local-linear 2048² grid from a million samples at h = 0.01, beside the plain one, float32",
        workload=_million,
        tools=[
            Tool("gpukern", _build(1), error=_plane_error),
            Tool("gpukern-plain", _build(0), error=_grid_error),
        ],
        tolerance=1e-5,
        targets=[Within(6, of="gpukern-plain")],
        together=True,
        repeats=3,
    ),
]
