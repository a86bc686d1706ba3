"""Smooths of float32 samples on a grid, at the default `tol`, with bandwidths as shares of the box.

The error is the worst at the corners and at random nodes, however far from the samples, as a share of the
values' range: 200 nodes for a million samples in 2-D, and more for fewer. NaN is counted at every node.
fast-barnes-py and KDEpy compute in float64, which is all they offer.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench import oracle
from bench.case import Accuracy, Case, Tool, shared_data
from bench.targets import Faster, Under, Within
from bench.workloads import field, grid_call, grid_error, grid_method, gridding, kernel_of, uniform

TITLE = "Grids"

Call = Callable[[], Any]
#: Kilometres in a degree of arc on `gk.Sphere()`.
_DEGREE = np.radians(6371.0088)


def _box(
    side: int, bandwidth: float, dim: int = 2, count: int = 1_000_000, area: float = 1.0, **options: Any
) -> Callable[[bool], SimpleNamespace]:
    """Uniform samples in a corner that is the share ``area`` of the box."""

    def workload(quick: bool) -> SimpleNamespace:
        samples = uniform(400 if quick else count, dim, "float32") * area ** (1 / dim)
        if quick:
            return gridding(samples, 64 if dim == 2 else 20, 4 * bandwidth, **options)
        return gridding(samples, side, bandwidth, **options)

    return workload


def _pressure(quick: bool) -> SimpleNamespace:
    table = np.loadtxt(shared_data("pressure-europe.csv"), np.float32, delimiter=",", skiprows=1)
    step = 1 if quick else 1 / 32
    shape, corner = (round(75 / step), round(37.5 / step)), (-26 + 1 / 32, 34.5)
    bounds = [(low, low + (count - 1) * step) for low, count in zip(corner, shape, strict=True)]
    return SimpleNamespace(
        kernel="gaussian",
        bandwidth=1.0,
        grid=gk.Grid(bounds, shape=shape),
        samples=np.ascontiguousarray(table[:, 1::-1]),
        values=table[:, 2].copy(),
        max_distance=None,
    )


def _clusters(quick: bool) -> SimpleNamespace:
    rng, count = np.random.default_rng(3), 400 if quick else 1_000_000
    samples = rng.normal(rng.uniform(0.1, 0.9, (20, 2))[rng.integers(20, size=count)], 0.005)
    return gridding(samples.astype(np.float32), 64 if quick else 1600, 0.01)


def _budgeted(name: str, memory: str | None) -> Tool:
    def planned(data: SimpleNamespace, result: Any) -> dict[str, Any]:
        plan = gk.plan(kernel_of(data), data.grid, data.samples, data.values, memory=memory)
        return {"method": plan.method, "planned_seconds": plan.seconds, "planned_memory": plan.memory}

    return Tool(
        name, partial(grid_call, memory=memory), facts=planned, note=f'memory="{memory}"' * bool(memory)
    )


def _globe(quick: bool) -> SimpleNamespace:
    """Samples that are uniform over the sphere. The bandwidth is in degrees of arc."""
    shares = uniform(400 if quick else 200_000, 2, "float32")
    return SimpleNamespace(
        bandwidth=(1000 if quick else 100) / _DEGREE,
        grid=gk.Grid([(-180, 180), (-90, 90)], resolution=5 if quick else 0.1),
        samples=np.c_[360 * shares[:, 0] - 180, np.degrees(np.arcsin(2 * shares[:, 1] - 1))],
        values=field(shares),
    )


def _on_sphere(data: SimpleNamespace) -> Call:
    kernel = gk.Gaussian(bandwidth=data.bandwidth * _DEGREE)
    return lambda: gk.smooth(kernel, data.grid, data.samples, data.values, geometry=gk.Sphere())


def _planar_twin(data: SimpleNamespace) -> Call:
    samples = uniform(len(data.samples), 2, "float32") * np.float32([360, 180]) - np.float32([180, 90])
    return lambda: gk.smooth(gk.Gaussian(bandwidth=data.bandwidth), data.grid, samples, data.values)


def _sphere_error(data: SimpleNamespace, result: np.ndarray) -> Accuracy:
    def placed(degrees: np.ndarray) -> np.ndarray:
        lon, lat = np.radians(degrees.astype(np.float64)).T
        return np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]

    index = np.unravel_index(oracle.some_rows(data.grid.size, data.samples, 1e7), data.grid.shape)
    nodes = np.transpose([axis[along] for axis, along in zip(data.grid.axes, index, strict=True)])
    arguments = "gaussian", np.radians(data.bandwidth), placed(nodes), placed(data.samples), data.values
    found, lost = oracle.smooth_accuracy(*arguments, result[index]), 1 - np.isfinite(result).mean()
    return Accuracy(found.error, bool(found.right and not lost), lost)


def _barnes_on_sphere(data: SimpleNamespace) -> Call:
    from fastbarnes.interpolationS2 import barnes_S2

    grid, samples, values = data.grid, data.samples.astype(np.float64), data.values.astype(np.float64)
    arguments = samples, values, data.bandwidth, [low for low, _ in grid.bounds], grid.resolution, grid.shape
    return lambda: barnes_S2(*arguments, method="optimized_convolution_S2").T


def _barnes(data: SimpleNamespace) -> Call:
    from fastbarnes.interpolation import barnes

    grid, samples, values = data.grid, data.samples.astype(np.float64), data.values.astype(np.float64)
    corner = [low for low, _ in grid.bounds]
    return lambda: barnes(samples, values, data.bandwidth, corner, grid.resolution, grid.shape).T


def _kdepy(data: SimpleNamespace) -> Call:
    import scipy.fft
    from KDEpy import FFTKDE

    nodes, samples = data.grid.points(), data.samples.astype(np.float64)
    # It scales weights to sum to one, so they must be positive.
    low = float(data.values.min())
    weights = data.values.astype(np.float64) - low

    def smooth() -> np.ndarray:
        with scipy.fft.set_workers(-1):
            top, bottom = (FFTKDE(bw=data.bandwidth).fit(samples, w).evaluate(nodes) for w in (weights, None))
        return (top / bottom * weights.mean() + low).reshape(data.grid.shape)

    return smooth


def _middle_row(data: SimpleNamespace) -> SimpleNamespace:
    row = gk.Grid([(0.5, 0.5), (0, 1)], shape=(1, data.grid.shape[1]))
    return SimpleNamespace(**vars(data) | {"grid": row})


def _row_error(data: SimpleNamespace, result: np.ndarray) -> Accuracy:
    return grid_error(_middle_row(data), result, effort=5e7)


def _model(data: SimpleNamespace) -> Call:
    model = gk.GridRegressor(kernel_of(data), shape=data.grid.shape, bounds=data.grid.bounds)
    return lambda: model.fit(data.samples, data.values).values_


_OURS = Tool("gpukern", grid_call, facts=grid_method)
_BARNES = Tool("fast-barnes-py", _barnes, needs="fastbarnes", note="optimized_convolution; one thread")
_BARNES_S2 = Tool(
    "fast-barnes-py", _barnes_on_sphere, needs="fastbarnes", note="optimized_convolution_S2; one thread"
)
_TWIN = "the same grid as a plane, from as many uniform samples, bandwidth 0.9°"
_KDEPY = Tool(
    "kdepy", _kdepy, needs="KDEpy", note="a ratio of two FFTKDEs; only FFTs are threaded", once=True
)

CASES = [
    Case(
        name="grids/uniform",
        title="4096² from a million uniform samples, Gaussian, bandwidth 0.01",
        workload=_box(4096, 0.01),
        tools=[_OURS, _BARNES, _KDEPY],
        error=grid_error,
        targets=[Faster(5, than="fast-barnes-py"), Faster(25, than="kdepy")],
        bytes=4 * 4096**2 + 12e6,
    ),
    Case(
        name="grids/pressure",
        title="2400 x 1200 from 3,490 pressure reports over Europe, Gaussian, bandwidth 1°",
        workload=_pressure,
        tools=[_OURS, _BARNES],
        error=grid_error,
        targets=[Faster(10, than="fast-barnes-py")],
        bytes=4 * 2400 * 1200,
    ),
    Case(
        name="grids/tenth",
        title="4096² from a million samples in a corner tenth of the box, Gaussian, bandwidth 0.01",
        workload=_box(4096, 0.01, area=0.1),
        tools=[_OURS, _BARNES],
        error=grid_error,
        targets=[Within(3, of="grids/uniform:gpukern")],
        bytes=4 * 4096**2 + 12e6,
    ),
    Case(
        name="grids/tenth-blanked",
        title="4096² from a million samples in a corner tenth, with max_distance at 4 bandwidths",
        workload=_box(4096, 0.01, area=0.1, max_distance=0.04),
        tools=[_OURS],
        error=grid_error,
        targets=[Within(1, of="grids/uniform:gpukern")],
        bytes=4 * 4096**2 + 12e6,
    ),
    Case(
        name="grids/volume",
        title="256³ from a million uniform samples, Gaussian, bandwidth 0.02",
        workload=_box(256, 0.02, dim=3),
        tools=[_OURS, _BARNES],
        error=grid_error,
        targets=[Faster(8, than="fast-barnes-py")],
        bytes=4 * 256**3 + 16e6,
    ),
    Case(
        name="grids/gaussian",
        title="2048² from a million uniform samples, Gaussian, bandwidth 0.01",
        workload=_box(2048, 0.01),
        tools=[_OURS],
        error=partial(grid_error, effort=1e8),
        bytes=4 * 2048**2 + 12e6,
    ),
    Case(
        name="grids/exponential",
        title="2048² from a million uniform samples, exponential, gamma 100",
        workload=_box(2048, 0.01, kernel="exponential"),
        tools=[
            _OURS,
            Tool(
                "gpukern-direct",
                lambda data: grid_call(_middle_row(data), method="direct"),
                note='method="direct"',
                extrapolate=2048,
                error=_row_error,
            ),
        ],
        error=grid_error,
        targets=[Within(10, of="grids/gaussian:gpukern"), Faster(20, than="gpukern-direct")],
        bytes=4 * 2048**2 + 12e6,
    ),
    Case(
        name="grids/matern",
        title="2048² from a million uniform samples, Matérn 3/2, bandwidth 0.01",
        workload=_box(2048, 0.01, kernel="matern"),
        tools=[_OURS],
        error=partial(grid_error, effort=1e8),
        targets=[Within(10, of="grids/gaussian:gpukern")],
        bytes=4 * 2048**2 + 12e6,
    ),
    Case(
        name="grids/clusters",
        title="1600² from a million samples in 20 clusters 0.005 wide, Gaussian, bandwidth 0.01",
        workload=_clusters,
        tools=[_budgeted("gpukern", None), _budgeted("gpukern-64MB", "64MB")],
        error=partial(grid_error, effort=1e8),
        targets=[Within(1.5, of="gpukern", tool="gpukern-64MB")],
        together=True,
        repeats=2,
        bytes=4 * 1600**2 + 12e6,
    ),
    Case(
        name="grids/globe",
        title="A 0.1° globe from 200,000 samples, Gaussian, bandwidth 100 km",
        workload=_globe,
        tools=[Tool("gpukern", _on_sphere), Tool("gpukern-plane", _planar_twin, note=_TWIN, judged=False)],
        error=_sphere_error,
        targets=[Within(5, of="gpukern-plane")],
        together=True,
        bytes=4 * 3601 * 1801 + 24e5,
    ),
    Case(
        name="grids/pressure-sphere",
        title="2400 x 1200 from 3,490 pressure reports, on the sphere, Gaussian, bandwidth 1° of arc",
        workload=_pressure,
        tools=[Tool("gpukern", _on_sphere), _BARNES_S2],
        error=_sphere_error,
        targets=[Faster(1, than="fast-barnes-py")],
        bytes=4 * 2400 * 1200,
    ),
    Case(
        name="grids/model",
        title="GridRegressor, 1024² from 100,000 uniform samples, Gaussian, bandwidth 0.01",
        workload=_box(1024, 0.01, count=100_000),
        tools=[Tool("gpukern", _model)],
        error=grid_error,
        targets=[Under(1e9, "peak_memory")],
        bytes=4 * 1024**2 + 12e5,
    ),
]
