"""Every time includes building the tree. An error is the share of neighbours that sorting does not give."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench.case import Case, Tool
from bench.targets import Faster
from bench.workloads import uniform

TITLE = "Nearest neighbours"

_JUDGED = 20


def _workload(rows: int, count: int, dim: int, k: int, dtype: str, quick: bool) -> SimpleNamespace:
    rows, count = (50, 100) if quick else (rows, count)
    return SimpleNamespace(points=uniform(rows, dim, dtype, seed=1), samples=uniform(count, dim, dtype), k=k)


def _ours(data: SimpleNamespace) -> Callable[[], Any]:
    return lambda: gk.nearest(data.points, data.samples, data.k)[1]


def _scipy(data: SimpleNamespace) -> Callable[[], Any]:
    from scipy.spatial import cKDTree

    return lambda: cKDTree(data.samples, balanced_tree=False).query(data.points, data.k, workers=-1)[1]


def _sklearn(data: SimpleNamespace) -> Callable[[], Any]:
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(n_neighbors=data.k, algorithm="brute")
    return lambda: model.fit(data.samples).kneighbors(data.points)[1]


def _error(data: SimpleNamespace, result: np.ndarray) -> float:
    samples = data.samples.astype(np.float64)
    truth = [np.square(samples - point).sum(axis=1).argsort()[: data.k] for point in data.points[:_JUDGED]]
    return float(np.mean(result.reshape(len(data.points), -1)[:_JUDGED] != truth))


def _case(rows: int, count: int, dim: int, k: int, dtype: str, peer: Tool) -> Case:
    return Case(
        name=f"nearest/{dim}d-{k}-{dtype}",
        title=f"The {k} nearest of {count:,} samples to {rows:,} points in {dim}-D, {dtype}",
        workload=partial(_workload, rows, count, dim, k, dtype),
        tools=[Tool("gpukern", _ours), peer],
        error=_error,
        tolerance=0.0,
        targets=[Faster(1, than=peer.name)],
    )


_TREE = Tool("scipy", _scipy, note="cKDTree, unbalanced as it builds quicker, on every core")
_BRUTE = Tool("sklearn", _sklearn, note="brute force")

CASES = [
    *(_case(1_000_000, 1_000_000, 2, k, "float64", _TREE) for k in (1, 8)),
    *(_case(10_000, 50_000, 100, 8, dtype, _BRUTE) for dtype in ("float32", "float64")),
]
