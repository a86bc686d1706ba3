"""Other libraries' ways to a kernel sum or a smooth, each the fastest form that we found for it.

The workload has ``kernel``, ``bandwidth``, ``points``, ``samples``, ``values`` and ``smooth``. Batch sizes
are the best of powers of four from 16 to 1,024 rows, at 20,000 samples on an AMD Zen 4.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from bench.case import Absent, Tool

Call = Callable[[], Any]
_ROOT3 = 3**0.5


def _operands(data: SimpleNamespace, part: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One part of the points, and the samples, in bandwidths; and the columns to sum."""
    points = data.points[: max(len(data.points) // part, 1)]
    columns = data.values.reshape(len(data.values), -1)
    if data.smooth:
        columns = np.hstack([columns, np.ones_like(columns[:, :1])])
    return points / data.bandwidth, data.samples / data.bandwidth, columns


def _finish(data: SimpleNamespace, sums: Any) -> Any:
    return sums[:, :-1] / sums[:, -1:] if data.smooth else sums


def _formula(kernel: str, squared: Any, exp: Callable, sqrt: Callable) -> Any:
    if kernel == "gaussian":
        return exp(-0.5 * squared)
    r = sqrt(squared)
    return exp(-r) if kernel == "exponential" else (1 + _ROOT3 * r) * exp(-_ROOT3 * r)


def jax(broadcast: bool = False, part: int = 1) -> Tool:
    """XLA vectorises a distance written axis by axis, and not the usual ``((x - Y) ** 2).sum(-1)``."""

    def prepare(data: SimpleNamespace) -> Call:
        import jax
        import jax.numpy as jnp

        jax.config.update("jax_enable_x64", data.points.dtype == np.float64)

        @jax.jit
        def reduce(points: Any, samples: Any, columns: Any) -> Any:
            def row(x: Any) -> Any:
                if broadcast:
                    squared = ((x - samples) ** 2).sum(-1)
                else:
                    squared = sum((x[axis] - samples[axis]) ** 2 for axis in range(len(x)))
                return _formula(data.kernel, squared, jnp.exp, jnp.sqrt) @ columns

            return _finish(data, jax.lax.map(row, points, batch_size=64))

        points, samples, columns = _operands(data, part)
        arrays = [jnp.asarray(array) for array in (points, samples if broadcast else samples.T, columns)]
        return lambda: reduce(*arrays).block_until_ready()

    name, form = ("jax-broadcast", "by broadcasting") if broadcast else ("jax", "axis by axis")
    return Tool(name, prepare, needs="jax", note=f"jit and lax.map, distances {form}", extrapolate=part)


def torch(part: int = 1, device: str = "cpu") -> Tool:
    """On a CPU, expanding the square into one buffer beats ``cdist``."""

    def prepare(data: SimpleNamespace) -> Call:
        import torch

        if device == "cuda" and not torch.cuda.is_available():
            raise Absent("installed without CUDA")
        points, samples, columns = (torch.from_numpy(array).to(device) for array in _operands(data, part))
        rows = 64 if device == "cpu" else max((1 << 28) // len(samples), 1)
        norms = samples.square().sum(1)
        buffer = samples.new_empty((rows, len(samples))) if device == "cpu" else None

        def weights(some: Any) -> Any:
            if buffer is None:
                squared = torch.cdist(some, samples).square_()
            else:
                squared = torch.addmm(norms, some, samples.T, alpha=-2, out=buffer[: len(some)])
                squared += some.square().sum(1, keepdim=True)
            if data.kernel == "gaussian":
                return squared.mul_(-0.5).exp_()
            r = squared.clamp_min_(0).sqrt_()
            if data.kernel == "exponential":
                return r.neg_().exp_()
            return r.mul_(-_ROOT3).exp().mul_(r.neg_().add_(1))

        return lambda: _finish(data, torch.cat([weights(some) @ columns for some in points.split(rows)]))

    note = f"{'addmm' if device == 'cpu' else 'cdist'} in batches, in place"
    return Tool("torch", prepare, needs="torch", note=note, extrapolate=part)


def keops(part: int = 1, gpu: bool = False) -> Tool:
    def prepare(data: SimpleNamespace) -> Call:
        os.environ.setdefault("CXXFLAGS", "-march=native -ffast-math")  # up to twice its default speed
        import pykeops
        from pykeops.numpy import LazyTensor

        if gpu and not pykeops.config.gpu_available:
            raise Absent("installed without a CUDA toolkit")
        points, samples, columns = _operands(data, part)
        squared = LazyTensor(points[:, None]).sqdist(LazyTensor(samples[None]))
        terms = _formula(data.kernel, squared, LazyTensor.exp, LazyTensor.sqrt) * LazyTensor(columns[None])
        return lambda: _finish(data, terms.sum(axis=1, backend="GPU" if gpu else "CPU"))

    note = "from host arrays" if gpu else "OpenMP, -march=native -ffast-math"
    return Tool("pykeops", prepare, needs="pykeops", note=note, extrapolate=part)


def scikit_learn(part: int = 1, rows: int = 256) -> Tool:
    def prepare(data: SimpleNamespace) -> Call:
        import sklearn
        from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel

        sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
        points, samples, columns = _operands(data, part)

        def weights(some: np.ndarray) -> np.ndarray:
            if data.kernel == "gaussian":
                return rbf_kernel(some, samples, gamma=0.5)
            return _formula(data.kernel, euclidean_distances(some, samples, squared=True), np.exp, np.sqrt)

        batches = [points[start : start + rows] for start in range(0, len(points), rows)]
        return lambda: _finish(data, np.concatenate([weights(some) @ columns for some in batches]))

    note = f"{rows:,} rows at a time; only its products are threaded"
    return Tool("scikit-learn", prepare, note=note, once=True, extrapolate=part)


def cupy(part: int = 1) -> Tool:
    def prepare(data: SimpleNamespace) -> Call:
        import cupy

        points, samples, columns = map(cupy.asarray, _operands(data, part))
        rows, norms = max((1 << 28) // len(samples), 1), (samples * samples).sum(axis=1)

        def sums(some: Any) -> Any:
            squared = (-2 * some) @ samples.T
            squared += norms
            squared += (some * some).sum(axis=1, keepdims=True)
            return _formula(data.kernel, squared, cupy.exp, cupy.sqrt) @ columns

        batches = [points[start : start + rows] for start in range(0, len(points), rows)]
        return lambda: _finish(data, cupy.concatenate([sums(some) for some in batches]))

    return Tool("cupy", prepare, needs="cupy", note="plain array code, in tiles", extrapolate=part)
