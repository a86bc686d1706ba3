"""The two kinds of work that most cases share: sums at scattered points, and grids."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench import oracle
from bench.case import Accuracy, Case

DTYPES = ("float32", "float64")
_KERNELS = {"gaussian": gk.Gaussian, "exponential": gk.Exponential, "matern": gk.Matern}
_TITLES = {"gaussian": "Gaussian", "exponential": "Exponential", "matern": "Matérn 3/2"}


def kernel_of(data: SimpleNamespace) -> gk.Kernel:
    return _KERNELS[data.kernel](bandwidth=data.bandwidth)


def uniform(count: int, dim: int, dtype: str, seed: int = 0) -> np.ndarray:
    """Points strictly inside the unit box, which KDEpy insists on."""
    return np.random.default_rng(seed).random((count, dim), dtype).clip(1e-6, 1 - 1e-6)


def field(samples: np.ndarray) -> np.ndarray:
    """Waves with noise, so that a smooth with the wrong weights shows."""
    noise = np.random.default_rng(2).random(len(samples), samples.dtype)
    return np.sin(23 * samples[:, 0]) * np.cos(17 * samples[:, -1]) + noise


def typical_bandwidth(dim: int) -> float:
    """Half the typical distance between points of the unit box, so that no weight underflows."""
    return math.sqrt(dim / 24)


def scattered_case(
    name: str,
    rows: int,
    count: int,
    dim: int,
    dtype: str,
    *,
    kernel: str = "gaussian",
    smooth: bool = True,
    columns: int = 1,
    **fields: Any,
) -> Case:
    """A smooth or a sum of ``count`` samples at ``rows`` points."""

    def workload(quick: bool) -> SimpleNamespace:
        samples = uniform(min(count, 700) if quick else count, dim, dtype)
        return SimpleNamespace(
            kernel=kernel,
            bandwidth=0.1 if dim <= 3 else typical_bandwidth(dim),
            points=uniform(min(rows, 300) if quick else rows, dim, dtype, seed=1),
            samples=samples,
            values=field(samples) if columns == 1 else uniform(len(samples), columns, dtype, seed=2) - 0.5,
            smooth=smooth,
        )

    return Case(
        name=name,
        title=f"{_TITLES[kernel]} {'smooth' if smooth else 'sum'} of {count:,} samples at {rows:,} points, "
        f"d = {dim}{f', {columns} value columns' * (columns > 1)}, {dtype}",
        workload=workload,
        error=_scattered_error,
        dtype=dtype,
        pairs=rows * count,
        flops=2 * rows * count * (dim + columns + smooth),
        **fields,
    )


def _scattered_error(data: SimpleNamespace, result: Any) -> Accuracy:
    judge = oracle.smooth_accuracy if data.smooth else oracle.sum_accuracy
    points = data.points[: len(result)]
    return judge(data.kernel, data.bandwidth, points, data.samples, data.values, on_host(result))


def on_host(array: Any) -> np.ndarray:
    """A NumPy, JAX, PyTorch or CuPy array as NumPy's."""
    return np.asarray(
        array.cpu() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else array
    )


def scattered_call(data: SimpleNamespace, place: Callable = np.asarray, **options: Any) -> Callable[[], Any]:
    operation, kernel = gk.smooth if data.smooth else gk.kernel_sum, kernel_of(data)
    arrays = [place(array) for array in (data.points, data.samples, data.values)]
    return lambda: operation(kernel, *arrays, **options)


def gridding(
    samples: np.ndarray,
    side: int,
    bandwidth: float,
    kernel: str = "gaussian",
    max_distance: float | None = None,
) -> SimpleNamespace:
    """A smooth on a grid over the unit box."""
    return SimpleNamespace(
        kernel=kernel,
        bandwidth=bandwidth,
        grid=gk.Grid([(0, 1)] * samples.shape[1], shape=side),
        samples=samples,
        values=field(samples),
        max_distance=max_distance,
    )


def grid_call(data: SimpleNamespace, **options: Any) -> Callable[[], Any]:
    kernel = kernel_of(data)
    return lambda: gk.smooth(kernel, data.grid, data.samples, data.values, data.max_distance, **options)


def grid_error(data: SimpleNamespace, result: Any, **options: Any) -> Accuracy:
    arguments = data.kernel, data.bandwidth, data.grid.axes, data.samples, data.values, on_host(result)
    return oracle.grid_accuracy(*arguments, data.max_distance or math.inf, **options)


def grid_plan(data: SimpleNamespace, method: str = "auto") -> Any:
    return gk.plan(kernel_of(data), data.grid, data.samples, data.values, data.max_distance, method=method)


def grid_method(data: SimpleNamespace, result: Any) -> dict[str, Any]:
    return {"method": grid_plan(data).method}
