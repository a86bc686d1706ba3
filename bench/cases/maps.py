"""Whole jobs of a grid model, each against the same job without what makes it hard.

A map's error is against the smooth with the kernel that the model used, as a share of the values' range.
"""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench.case import Accuracy, Case, Tool, shared_data
from bench.oracle import grid_accuracy
from bench.targets import Within
from bench.workloads import field, uniform

TITLE = "Grid models"

_HOURS = 24


def _hourly(quick: bool) -> SimpleNamespace:
    """The stations' own readings, with a wave that crosses them in a day."""
    latitude, longitude, pressure = np.loadtxt(
        shared_data("pressure-europe.csv"), delimiter=",", skiprows=1
    ).T
    samples, folder = np.c_[longitude, latitude][:: 20 if quick else 1], Path(tempfile.mkdtemp())
    values = pressure[:: 20 if quick else 1, None] + 2 * np.sin(samples[:, :1] / 8 + np.arange(_HOURS) / 4)
    for hours in (1, _HOURS):
        rows = np.c_[
            np.tile(samples, (hours, 1)), np.arange(hours).repeat(len(samples)), values.T[:hours].ravel()
        ]
        np.savetxt(folder / f"{hours}.csv", rows, "%.10g", ",", header="x,y,hour,pressure", comments="")
    return SimpleNamespace(
        samples=samples, values=values[:, 0], folder=folder, resolution=2 if quick else 0.125
    )


def _fields(hours: int, data: SimpleNamespace) -> Callable[[], Any]:
    options = {"interpolator": "smooth", "by": "hour", "resolution": data.resolution, "dtype": "float32"}
    return lambda: gk.build(data.folder / f"{hours}.csv", data.folder / "maps.nc", **options)


def _survey(quick: bool) -> SimpleNamespace:
    samples = uniform(10_000 if quick else 100_000, 2, "float32")
    values = field(samples) + np.random.default_rng(1).normal(0, 0.1, len(samples)).astype(np.float32)
    return SimpleNamespace(samples=samples, values=values, cv="scott" if quick else "loo")


def _fit(stray: bool, data: SimpleNamespace) -> Callable[[], Any]:
    warnings.filterwarnings("ignore", "the grid leaves out")
    samples = np.r_[data.samples, np.full((int(stray), 2), 100, np.float32)]
    values = np.r_[data.values, data.values[: int(stray)]]
    return lambda: gk.GridRegressor(interpolator="smooth", cv=data.cv).fit(samples, values)


def _error(data: SimpleNamespace, model: Any) -> Accuracy:
    first = model.values_.reshape(*model.grid_.shape, -1)[..., 0]
    widths = np.array(model.kernel_.bandwidth)
    return grid_accuracy("gaussian", widths, model.grid_.axes, data.samples, data.values, first)


CASES = [
    Case(
        name="maps/hours",
        title="24 hourly maps from 3,490 stations: CSV to NetCDF at 1/8 degree, with a chosen bandwidth",
        workload=_hourly,
        tools=[
            Tool("gpukern", partial(_fields, _HOURS), needs="netCDF4"),
            Tool("gpukern-one", partial(_fields, 1), needs="netCDF4", note="one hour"),
        ],
        error=_error,
        targets=[Within(8, of="gpukern-one")],
        together=True,
        dtype="float32",
    ),
    Case(
        name="maps/stray",
        title="A smooth with nothing set, of 100,000 samples in the unit square, and one at (100, 100)",
        workload=_survey,
        tools=[
            Tool("gpukern", partial(_fit, True)),
            Tool("gpukern-no-stray", partial(_fit, False), note="without that one"),
        ],
        error=_error,
        targets=[
            Within(1.5, of="gpukern-no-stray"),
            Within(1.5, of="gpukern-no-stray", measure="peak_memory"),
        ],
        dtype="float32",
    ),
]
