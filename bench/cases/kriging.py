"""Every time includes the fit. The field is waves of all lengths from the map's to three samples', and noise.

An error is the root mean square difference from the field without its noise, over its standard deviation.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench import surveys
from bench.case import Case, Tool
from bench.targets import Faster, Under, Within
from bench.workloads import uniform

TITLE = "Kriging: speed"

_WAVES, _NOISE = 200, 0.003
_JUDGED, _QUICK = 2000, 60
_COVARIATES = 5


def _field(points: np.ndarray) -> np.ndarray:
    """Like terrain: the shorter a wave, the lower."""
    rng, total = np.random.default_rng(1), np.zeros(len(points))
    for number, (turn, phase) in zip(
        np.geomspace(3, 2000, _WAVES), rng.uniform(0, 7, (_WAVES, 2)), strict=True
    ):
        angles = points @ [number * np.cos(turn), number * np.sin(turn)] + phase
        total += np.sin(angles.astype(np.float32)) * number**-0.8 / 2
    return total


def workload(count: int, side: int, quick: bool) -> SimpleNamespace:
    samples = uniform(_QUICK if quick else count, 2, "float64")
    values = _field(samples) + _NOISE * np.random.default_rng(2).normal(size=len(samples))
    return SimpleNamespace(
        samples=samples, values=values, grid=gk.Grid([(0, 1)] * 2, shape=16 if quick else side)
    )


def _ours(return_std: bool, data: SimpleNamespace) -> Callable[[], Any]:
    quick = len(data.samples) == _QUICK  # the quality cases check the search for a kernel
    model = gk.Kriging(gk.Matern(bandwidth=0.1), method="patches", backend="numpy") if quick else gk.Kriging()

    def call() -> np.ndarray:
        found = model.fit(data.samples, data.values).predict(data.grid, return_std=return_std)
        return found[0] if return_std else found

    return call


def _covariates(points: np.ndarray) -> np.ndarray:
    """Five waves, from the map's length to some tens of samples'."""
    numbers, turns = np.geomspace(4, 400, _COVARIATES), np.arange(_COVARIATES)
    return np.sin((points @ (numbers * [np.cos(turns), np.sin(turns)])).astype(np.float32))


def _drifting(data: SimpleNamespace) -> Callable[[], Any]:
    """The same field, with the covariates added to it. They are taken off the result, to judge its error."""
    quick, grid = len(data.samples) == _QUICK, data.grid
    model = gk.Kriging(gk.Matern(bandwidth=0.1), method="patches", backend="numpy") if quick else gk.Kriging()
    known, mapped = _covariates(data.samples), _covariates(grid.points()).reshape(*grid.shape, -1)
    values, drift = data.values + known.sum(axis=1, dtype=float), mapped.sum(axis=-1, dtype=float)

    def call() -> np.ndarray:
        mean, _ = model.fit(data.samples, values, covariates=known).predict(grid, True, covariates=mapped)
        return np.subtract(mean, drift, out=mean)

    return call


def _griddata(data: SimpleNamespace) -> Callable[[], Any]:
    from scipy.interpolate import griddata

    x, y = data.grid.axes
    return partial(griddata, data.samples, data.values, (x[:, None], y[None]))


def _gpboost(data: SimpleNamespace) -> Callable[[], Any]:
    import gpboost  # noqa: F401 (so that its loading is not timed)

    return partial(surveys.gpboost, data.samples, data.values, data.grid.points())


def error(data: SimpleNamespace, result: np.ndarray) -> float:
    nodes = np.random.default_rng(3).integers(data.grid.shape, size=(_JUDGED, 2))
    truth = _field(np.column_stack([axis[i] for axis, i in zip(data.grid.axes, nodes.T, strict=True)]))
    found = result.reshape(data.grid.shape)[tuple(nodes.T)]
    return float(np.sqrt(np.nanmean((found - truth) ** 2)) / truth.std())


def _case(count: int, side: int, others: list[Tool], targets: list[Any]) -> Case:
    return Case(
        name=f"kriging/{count}-to-{side}",
        title=f"A {side}² map from {count:,} samples",
        workload=partial(workload, count, side),
        tools=[Tool("gpukern", partial(_ours, True), note="with standard errors", once=count > 1e6), *others],
        error=error,
        tolerance=1.0,  # a flat map's; the quality cases judge the error
        targets=targets,
        last=count > 1e6,
        timeout=3600,
    )


CASES = [
    _case(
        1_000_000,
        4096,
        [
            Tool("gpukern-mean", partial(_ours, False), note="without standard errors"),
            Tool("gpukern-covariates", _drifting, note="with five covariates, and standard errors"),
            Tool("griddata", _griddata, note="SciPy, linear: one thread, no standard errors", once=True),
        ],
        [
            Faster(1, than="griddata"),
            Faster(1, than="griddata", tool="gpukern-mean"),
            Within(1.5, "gpukern", tool="gpukern-covariates"),
            Under(1.5e9 + 2 * 8 * 4096**2, "call_memory"),
        ],
    ),
    _case(
        100_000,
        512,
        [
            Tool(
                "gpboost",
                _gpboost,
                needs="gpboost",
                note="20 neighbours, no standard errors",
                once=True,
                last=True,
            )
        ],
        [Faster(20, than="gpboost")],
    ),
    _case(1_000_000, 512, [], [Within(13, "kriging/100000-to-512:gpukern")]),
    _case(10_000_000, 512, [], [Within(13, "kriging/1000000-to-512:gpukern")]),
]
