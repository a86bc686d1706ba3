"""The error is against bilinear interpolation of the same grid in float64, as a share of its range."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench.case import Case, Tool
from bench.oracle import TOL
from bench.targets import Faster
from bench.workloads import DTYPES, field, uniform

TITLE = "Predicting from a grid"

_POINTS, _SIDE = 10_000_000, 1024


def _workload(dtype: str, quick: bool) -> SimpleNamespace:
    samples = uniform(100, 2, dtype)
    model = gk.GridRegressor(
        gk.Gaussian(bandwidth=0.1), shape=32 if quick else _SIDE, bounds=[(0, 1), (0, 1)], lookup="linear"
    )
    points = uniform(1000 if quick else _POINTS, 2, dtype, seed=1)
    return SimpleNamespace(model=model.fit(samples, field(samples)), points=points)


def _scipy(data: SimpleNamespace) -> Callable[[], Any]:
    from scipy.interpolate import RegularGridInterpolator

    # Its compiled path for two dimensions takes only writable float64 values.
    interpolate = RegularGridInterpolator(data.model.grid_.axes, data.model.values_.astype(np.float64))
    points = data.points.astype(np.float64)
    return lambda: interpolate(points)


def _error(data: SimpleNamespace, result: np.ndarray) -> float:
    values, some = data.model.values_.astype(np.float64), slice(None, None, 97)
    (a, b), corner = np.modf(data.points[some].astype(np.float64).T * (len(values) - 1))
    i, j = corner.astype(int)
    low, high = ((1 - b) * values[row, j] + b * values[row, j + 1] for row in (i, i + 1))
    return float(np.abs(result[some] - ((1 - a) * low + a * high)).max() / np.ptp(values))


CASES = [
    Case(
        name=f"lookup/linear-{dtype}",
        title=f"Linear lookup of 10 million random points in a {_SIDE}² grid, {dtype}",
        workload=partial(_workload, dtype),
        tools=[
            Tool("gpukern", lambda data: partial(data.model.predict, data.points)),
            Tool(
                "scipy",
                _scipy,
                note="RegularGridInterpolator: one thread, float64, its faster type",
                once=True,
            ),
        ],
        error=_error,
        tolerance=TOL[dtype],
        targets=[Faster(10, than="scipy")],
        bytes=3 * _POINTS * np.dtype(dtype).itemsize,
    )
    for dtype in DTYPES
]
