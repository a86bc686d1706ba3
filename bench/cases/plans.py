"""What a prepared plan saves, and what a sum of kernels costs. Samples are uniform, in float32.

The error is the worst at some of the rows, as a share of the values' range.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench.case import Case, Tool
from bench.targets import Faster, Within
from bench.workloads import field, uniform

TITLE = "Prepared plans, and sums of kernels"


def _error(data: SimpleNamespace, result: np.ndarray, formula: Callable[[np.ndarray], np.ndarray]) -> float:
    """Against direct differences in float64. ``formula`` gives the weights from squared distances."""
    rows = np.random.default_rng(0).integers(result.size, size=30)
    if isinstance(data.where, gk.Grid):
        places = np.unravel_index(rows, result.shape)
        points = np.transpose([axis[i] for axis, i in zip(data.where.axes, places, strict=True)])
    else:
        points = data.where[rows].astype(np.float64)
    truth = [
        np.average(data.values, weights=formula(np.square(data.samples - x).sum(axis=1))) for x in points
    ]
    return float(np.abs(result.ravel()[rows] - truth).max() / np.ptp(data.values))


def _scattered(quick: bool) -> SimpleNamespace:
    count, bandwidth = (700, 0.1) if quick else (200_000, 0.005)
    samples = uniform(count, 2, "float32")
    where = uniform(count, 2, "float32", seed=1)
    return SimpleNamespace(bandwidth=bandwidth, where=where, samples=samples, values=field(samples))


def _compact_error(data: SimpleNamespace, result: np.ndarray) -> float:
    def wendland(squared: np.ndarray) -> np.ndarray:
        r = np.minimum(np.sqrt(squared) / data.bandwidth, 1)
        return (1 - r) ** 4 * (1 + 4 * r)

    return _error(data, result, wendland)


def _prepared(data: SimpleNamespace) -> Callable[[], Any]:
    plan = gk.prepare(gk.Wendland(bandwidth=data.bandwidth), data.where, data.samples)
    return lambda: plan.smooth(data.values)


def _one_off(data: SimpleNamespace) -> Callable[[], Any]:
    return lambda: gk.smooth(gk.Wendland(bandwidth=data.bandwidth), data.where, data.samples, data.values)


def _gridded(quick: bool) -> SimpleNamespace:
    samples, grid = (
        uniform(400 if quick else 1_000_000, 2, "float32"),
        gk.Grid([(0, 1)] * 2, shape=64 if quick else 4096),
    )
    return SimpleNamespace(
        bandwidth=0.04 if quick else 0.01, where=grid, samples=samples, values=field(samples)
    )


def _gaussians(name: str, *terms: tuple[float, float]) -> Tool:
    """Each term is a weight, and a multiple of the workload's bandwidth."""

    def prepare(data: SimpleNamespace) -> Callable[[], Any]:
        kernel = sum(weight * gk.Gaussian(bandwidth=width * data.bandwidth) for weight, width in terms)
        return lambda: gk.smooth(kernel, data.where, data.samples, data.values)

    def error(data: SimpleNamespace, result: np.ndarray) -> float:
        return _error(
            data, result, lambda s: sum(w * np.exp(-s / 2 / (h * data.bandwidth) ** 2) for w, h in terms)
        )

    return Tool(name, prepare, error=error)


CASES = [
    Case(
        name="plans/compact",
        title="Wendland smooth of 200,000 samples at 200,000 points, bandwidth 0.005: a prepared plan",
        workload=_scattered,
        tools=[Tool("gpukern", _prepared), Tool("gpukern-one-off", _one_off)],
        error=_compact_error,
        tolerance=1e-5,
        targets=[Faster(1.5, than="gpukern-one-off")],
        together=True,
    ),
    Case(
        name="plans/two-gaussians",
        title="4096² from a million samples: a Gaussian of bandwidth 0.01 plus half of one of 0.03",
        workload=_gridded,
        tools=[_gaussians("gpukern", (1, 1), (0.5, 3)), _gaussians("gpukern-one", (1, 1))],
        tolerance=1e-5,
        targets=[Within(3, of="gpukern-one")],
        together=True,
    ),
]
