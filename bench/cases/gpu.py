"""The targets are an H100's. Our arrays start and end on the device, unless the title says otherwise.

Errors are as on the CPU. The device is synchronised before and after each call, and memory is the host's.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench import peers
from bench.case import Case, Tool
from bench.cases.matrices import gaussian_error, two_sets
from bench.targets import Faster, Under
from bench.workloads import (
    grid_call,
    grid_error,
    grid_method,
    gridding,
    on_host,
    scattered_call,
    scattered_case,
    uniform,
)
from gpukern import backends

TITLE = "On a GPU"

_SIDE, _PRODUCT_SIDE = 20_000, 4096
Call = Callable[[], Any]


def _on_device(data: SimpleNamespace) -> Call:
    import cupy

    return scattered_call(data, cupy.asarray)


def _matrix(data: SimpleNamespace) -> Call:
    import cupy

    kernel, X, Y = gk.Gaussian(bandwidth=data.bandwidth), cupy.asarray(data.X), cupy.asarray(data.Y)
    out = cupy.empty((len(X), len(Y)), X.dtype)
    return lambda: gk.kernel_matrix(kernel, X, Y, out=out)


def _copy(data: SimpleNamespace) -> Call:
    import cupy

    source, target = cupy.zeros((2, len(data.X) // 2, len(data.Y)), data.X.dtype)
    return lambda: cupy.copyto(target, source)


def _grid(quick: bool) -> SimpleNamespace:
    return gridding(uniform(400 if quick else 1_000_000, 2, "float32"), 64 if quick else 4096, 0.01)


def _grid_on_device(data: SimpleNamespace) -> Call:
    import cupy

    kernel, X, y = (
        gk.Gaussian(bandwidth=data.bandwidth),
        cupy.asarray(data.samples),
        cupy.asarray(data.values),
    )
    return lambda: gk.smooth(kernel, data.grid, X, y)


def _survey(quick: bool) -> SimpleNamespace:
    return gridding(uniform(100 if quick else 1_000_000, 2, "float64"), 16 if quick else 4096, 0.05)


def _fitted(data: SimpleNamespace, backend: str) -> gk.Kriging:
    model = gk.Kriging(gk.Matern(bandwidth=data.bandwidth), noise=1e-4, backend="numba")
    return model.fit(data.samples, data.values).set_params(backend=backend)


def _kriged(data: SimpleNamespace) -> Call:
    model = _fitted(data, "cuda")
    return lambda: model.predict(data.grid, return_std=True)[0]


def _kriging_error(data: SimpleNamespace, result: np.ndarray) -> float:
    """The greatest difference from the NumPy backend's prediction, at some nodes."""
    model = _fitted(data, "numpy")
    nodes = np.random.default_rng(0).integers(data.grid.shape, size=(100, 2)).T
    points = np.column_stack([axis[i] for axis, i in zip(data.grid.axes, nodes, strict=True)])
    return float(np.abs(result[tuple(nodes)] - model.predict(points)).max())


def _factors(quick: bool) -> np.ndarray:
    side = 70 if quick else _PRODUCT_SIDE
    return np.random.default_rng(0).random((2, side, side), np.float32)


def _product(factors: np.ndarray, ours: bool) -> Call:
    import cupy

    (a, b), backend = cupy.asarray(factors), backends.choose("cuda", 0)

    def multiply() -> Any:
        with backend.active():
            return backend.matmul(a, b)

    return multiply if ours else lambda: a @ b


def _product_error(factors: np.ndarray, result: Any) -> float:
    truth = factors[0, :16].astype(np.float64) @ factors[1]
    return float(np.abs(on_host(result[:16]) / truth - 1).max())


def _tools(part: int) -> list[Tool]:
    return [Tool("gpukern", _on_device), peers.cupy(part), peers.torch(part, "cuda"), peers.keops(gpu=True)]


CASES = [
    scattered_case(
        "gpu/gaussian-2d-float32",
        1 << 19,
        1 << 19,
        2,
        "float32",
        tools=_tools(16),
        targets=[Under(1 / 2.5e12, "pair_seconds"), Faster(10, than=["cupy", "torch"])],
        gpu=True,
    ),
    scattered_case("gpu/gaussian-2d-float64", 1 << 17, 1 << 17, 2, "float64", tools=_tools(4), gpu=True),
    scattered_case("gpu/few-rows", 121, 10_000_000, 2, "float32", tools=_tools(1), gpu=True),
    scattered_case("gpu/784d", 1 << 15, 1 << 15, 784, "float32", smooth=False, tools=_tools(1)[:3], gpu=True),
    scattered_case(
        "gpu/64-columns", 1 << 16, 1 << 16, 3, "float32", smooth=False, columns=64, tools=_tools(1), gpu=True
    ),
    Case(
        name="gpu/matrix",
        title=f"Gaussian matrix, {_SIDE:,}², d = 3, float32, into a ready array",
        workload=partial(two_sets, _SIDE, 3, "float32"),
        tools=[
            Tool("gpukern", _matrix),
            Tool("copy", _copy, note="reads and writes as many bytes in all as the matrix has", judged=False),
        ],
        error=gaussian_error,
        targets=[Faster(0.8, than="copy")],
        gpu=True,
        dtype="float32",
        pairs=_SIDE**2,
        bytes=4 * _SIDE**2,
    ),
    Case(
        name="gpu/product",
        title=f"The matrix product, {_PRODUCT_SIDE:,}³, float32",
        workload=_factors,
        tools=[
            Tool("gpukern", partial(_product, ours=True)),
            Tool("cupy", partial(_product, ours=False), note="cuBLAS"),
        ],
        error=_product_error,
        tolerance=1e-6,
        gpu=True,
        dtype="float32",
        flops=2 * _PRODUCT_SIDE**3,
    ),
    Case(
        name="gpu/grid-on-device",
        title="4096² from a million uniform samples, Gaussian, bandwidth 0.01",
        workload=_grid,
        tools=[Tool("gpukern", _grid_on_device)],
        error=grid_error,
        targets=[Under(0.005, "seconds")],
        gpu=True,
    ),
    Case(
        name="gpu/kriged-grid",
        title="Kriging's prediction and standard errors on 4096², from a million samples, to the host",
        workload=_survey,
        tools=[Tool("gpukern", _kriged)],
        error=_kriging_error,
        tolerance=1e-6,
        targets=[Under(0.5, "seconds")],
        gpu=True,
    ),
    Case(
        name="gpu/grid",
        title="4096² from a million uniform samples, Gaussian, bandwidth 0.01, from and to the host",
        workload=_grid,
        tools=[
            Tool("gpukern", partial(grid_call, backend="cuda"), facts=grid_method),
            Tool("gpukern-numba", partial(grid_call, backend="numba"), note="the CPU"),
        ],
        error=grid_error,
        gpu=True,
    ),
]
