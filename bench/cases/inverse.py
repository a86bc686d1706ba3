"""Inverse distance maps of a million float32 samples, against a Gaussian smooth of the same samples and grid.

The error is the worst at 50 random nodes, against every pair in float64, as a share of the values' range.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import numpy as np

import gpukern as gk
from bench.case import Case, Tool
from bench.targets import Within
from bench.workloads import gridding, uniform

TITLE = "Inverse distance"

_JUDGED_NODES = 50


def _workload(layout: str, dim: int, side: int, power: float, quick: bool) -> SimpleNamespace:
    count, rng = 400 if quick else 1_000_000, np.random.default_rng(3)
    samples = uniform(count, dim, "float32")
    if layout == "in 20 clusters":
        samples[:] = rng.normal(rng.uniform(0.1, 0.9, (20, dim))[rng.integers(20, size=count)], 0.005)
    elif layout == "on 40 lines":
        samples[:, 0] = (rng.integers(40, size=count) + 0.5) / 40
    data = gridding(samples, 20 if quick else side, 0.02 if dim == 3 else 0.01)
    return SimpleNamespace(**vars(data), power=power)


def _fit(data: SimpleNamespace, **options: object) -> Callable[[], gk.GridRegressor]:
    model = gk.GridRegressor(shape=data.grid.shape, bounds=data.grid.bounds, assess=False, **options)
    return lambda: model.fit(data.samples, data.values)


def _error(data: SimpleNamespace, model: gk.GridRegressor) -> float:
    samples, values, errors = data.samples.astype(np.float64), data.values.astype(np.float64), []
    for index in np.random.default_rng(0).integers(data.grid.shape, size=(_JUDGED_NODES, data.grid.ndim)):
        squared = np.square(samples - [axis[i] for axis, i in zip(data.grid.axes, index, strict=True)]).sum(
            axis=1
        )
        weights = np.maximum(squared / (squared.min() or 1e-300), 1) ** (-data.power / 2)
        errors.append(abs(model.values_[*index] - np.average(values, weights=weights)))
    return float(np.max(errors) / np.ptp(values))


_TOOLS = [
    Tool(
        "gpukern",
        lambda data: _fit(data, interpolator="idw", power=data.power),
        facts=lambda _, model: {"method": model.plan_.method, "planned_seconds": model.plan_.seconds},
    ),
    Tool(
        "gpukern-gaussian",
        lambda data: _fit(data, kernel=gk.Gaussian(bandwidth=data.bandwidth)),
        judged=False,
    ),
]

CASES = [
    Case(
        name=f"inverse/{name}",
        title=f"{' x '.join([str(side)] * dim)} nodes from a million samples {layout}, power {power}",
        workload=partial(_workload, layout, dim, side, power),
        tools=_TOOLS,
        error=_error,
        tolerance=1e-5,
        targets=[Within(30, of="gpukern-gaussian")],
        together=True,
        dtype="float32",
    )
    for name, layout, dim, side, power in (
        ("uniform", "at random", 2, 4096, 2),
        ("clusters", "in 20 clusters", 2, 4096, 2),
        ("lines", "on 40 lines", 2, 4096, 2),
        ("fractional", "at random", 2, 2048, 2.5),
        ("volume", "at random", 3, 128, 2),
    )
]
