"""Kriging on a globe and in a volume, beside as many samples and nodes in a plane.

Every time includes the fit and the standard errors. The field is waves of many lengths, and noise. An error
is the root mean square difference from the field without its noise, over its standard deviation.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import gpukern as gk
from bench.case import Case, Tool
from bench.targets import Within

TITLE = "Kriging: globes and volumes"

_WAVES, _NOISE, _JUDGED, _QUICK = 100, 0.003, 2000, 60


class _Survey(NamedTuple):
    samples: np.ndarray
    values: np.ndarray
    grid: gk.Grid
    on_globe: bool


def _field(points: np.ndarray, on_globe: bool) -> np.ndarray:
    if on_globe:  # of about the plane's area
        east, north = np.radians(points.T)
        points = 0.4 * np.c_[np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    rng, total = np.random.default_rng(1), np.zeros(len(points))
    for number in np.geomspace(3, 500, _WAVES):
        direction = rng.normal(size=points.shape[1])
        angles = points @ direction * (number / np.linalg.norm(direction)) + rng.uniform(0, 7)
        total += np.sin(angles.astype(np.float32)) * number**-0.8 / 2
    return total


def _survey(count: int, grid: gk.Grid, on_globe: bool = False) -> _Survey:
    rng = np.random.default_rng(2)
    samples = rng.uniform(*np.transpose(grid.bounds), (count, grid.ndim))
    if on_globe:
        samples[:, 1] = np.degrees(np.arcsin(samples[:, 1] / 90))
    return _Survey(samples, _field(samples, on_globe) + _NOISE * rng.normal(size=count), grid, on_globe)


def _globe(quick: bool) -> SimpleNamespace:
    count, grid = (
        _QUICK if quick else 50_000,
        gk.Grid([(-180, 180), (-90, 90)], resolution=30 if quick else 0.25),
    )
    plane = gk.Grid([(0, 2), (0, 1)], shape=grid.shape)
    return SimpleNamespace(own=_survey(count, grid, on_globe=True), plane=_survey(count, plane))


def _volume(quick: bool) -> SimpleNamespace:
    count, side = (_QUICK, 4) if quick else (200_000, 128)
    volume, plane = gk.Grid([(0, 1)] * 3, shape=side), gk.Grid([(0, 1)] * 2, shape=round(side**1.5))
    return SimpleNamespace(own=_survey(count, volume), plane=_survey(count, plane))


def _kriged(survey: _Survey) -> Callable[[], np.ndarray]:
    model = gk.Kriging(geometry=gk.Sphere() if survey.on_globe else None)
    if len(survey.samples) == _QUICK:  # the quality cases check the search for a kernel
        kernel = gk.Matern(bandwidth=3000 if survey.on_globe else 0.2)
        model.set_params(kernel=kernel, noise=0.01, method="patches", backend="numpy")
    return lambda: model.fit(survey.samples, survey.values).predict(survey.grid, return_std=True)[0]


def _error(which: str, data: SimpleNamespace, result: np.ndarray) -> float:
    survey = getattr(data, which)
    nodes = np.random.default_rng(3).integers(survey.grid.size, size=_JUDGED)
    truth = _field(survey.grid.points()[nodes], survey.on_globe)
    return float(np.sqrt(np.mean((result.ravel()[nodes] - truth) ** 2)) / truth.std())


CASES = [
    Case(
        name=f"spaces/{name}",
        title=title,
        workload=workload,
        tools=[
            Tool("gpukern", lambda data: _kriged(data.own)),
            Tool("gpukern-plane", lambda data: _kriged(data.plane), error=partial(_error, "plane")),
        ],
        error=partial(_error, "own"),
        tolerance=1.0,  # a flat map's; the quality cases judge the error
        targets=[Within(factor, of="gpukern-plane")],
        together=True,
    )
    for name, title, workload, factor in (
        ("globe", "A 0.25° globe from 50,000 samples", _globe, 1.5),
        ("volume", "A 128³ volume from 200,000 samples", _volume, 3),
    )
]
