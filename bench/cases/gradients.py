"""Gaussian sums of uniform points in the unit cube, in float32, at bandwidth 0.1. Every pair is visited.

A backward pass gives the gradients of a weighted total of the sums by the points, the samples and the
weights. Its error is the worst at some of each, as a share of the sum of its terms' magnitudes.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench import oracle
from bench.case import Accuracy, Case, Tool
from bench.targets import Faster, Within
from bench.workloads import field, on_host, uniform

TITLE = "Gradients and batches"

_BANDWIDTH = 0.1
_KERNEL = gk.Gaussian(bandwidth=_BANDWIDTH)
#: The peers do one part in so many of the points.
_PART = 10
_JUDGED = 40


def _workload(quick: bool) -> SimpleNamespace:
    points = uniform(500 if quick else 20_000, 3, "float32", seed=1)
    samples = uniform(700 if quick else 50_000, 3, "float32")
    return SimpleNamespace(points=points, samples=samples, weights=field(samples), gains=field(points))


def _arrays(data: SimpleNamespace, part: int = 1) -> list[np.ndarray]:
    rows = slice(len(data.points) // part)
    return [data.points[rows], data.samples, data.weights, data.gains[rows]]


def _ours(points: Any, samples: Any, weights: Any) -> Any:
    return gk.kernel_sum(_KERNEL, points, samples, weights, method="direct")


def _keops(points: Any, samples: Any, weights: Any) -> Any:
    os.environ.setdefault("CXXFLAGS", "-march=native -ffast-math")
    from pykeops.torch import LazyTensor

    squared = LazyTensor(points[:, None] / _BANDWIDTH).sqdist(LazyTensor(samples[None] / _BANDWIDTH))
    return ((-0.5 * squared).exp() * LazyTensor(weights[None, :, None])).sum(axis=1, backend="CPU")[:, 0]


def _in_torch(sums: Callable[..., Any], part: int, data: SimpleNamespace) -> Callable[[], Any]:
    import torch

    *inputs, gains = map(torch.from_numpy, _arrays(data, part))
    inputs = [array.requires_grad_() for array in inputs]
    return lambda: torch.autograd.grad(sums(*inputs), inputs, gains)


def _ours_in_jax(data: SimpleNamespace) -> Callable[[], Any]:
    import jax

    *inputs, gains = map(jax.numpy.asarray, _arrays(data))
    both = jax.jit(jax.value_and_grad(lambda *own: _ours(*own) @ gains, (0, 1, 2)))
    return lambda: jax.block_until_ready(both(*inputs))[1]


def _jax(data: SimpleNamespace) -> Callable[[], Any]:
    """With the exponent as one matrix product, the backward pass is ten times as fast as by differences."""
    import jax
    import jax.numpy as jnp

    def total(points: Any, axes: Any, weights: Any, gains: Any) -> Any:
        x, y = (points - 0.5) / _BANDWIDTH, (axes - 0.5) / _BANDWIDTH
        left = jnp.column_stack([x, (x * x).sum(axis=1) / -2, jnp.ones(len(x))])
        return gains @ (
            jnp.exp(left @ jnp.vstack([y, jnp.ones(len(weights)), (y * y).sum(axis=0) / -2])) @ weights
        )

    @jax.jit
    def both(points: Any, samples: Any, weights: Any, gains: Any) -> Any:
        def step(totals: Any, batch: Any) -> Any:
            value, (own, *others) = jax.value_and_grad(total, (0, 1, 2))(batch[0], axes, weights, batch[1])
            return jax.tree.map(jnp.add, totals, (value, *others)), own

        axes, batches = samples.T, (points.reshape(-1, 50, 3), gains.reshape(-1, 50))
        (value, by_axes, by_weights), own = jax.lax.scan(step, (0.0, 0 * axes, 0 * weights), batches)
        return value, (own.reshape(-1, 3), by_axes.T, by_weights)

    arrays = [jnp.asarray(array) for array in _arrays(data, _PART)]
    return lambda: jax.block_until_ready(both(*arrays))[1]


def _gradient_error(data: SimpleNamespace, result: Any) -> float:
    by_points, by_samples, by_weights = map(on_host, result)
    arrays = _arrays(data, len(data.points) // len(by_points))
    points, samples, weights, gains = (array.astype(np.float64) for array in arrays)
    errors = []
    for found, own, factors, others, other_factors in (
        (by_points, points, gains, samples, weights),
        (by_samples, samples, weights, points, gains),
    ):
        for i in range(_JUDGED):
            offsets = (others - own[i]) / _BANDWIDTH
            terms = np.exp(-0.5 * np.square(offsets).sum(axis=1)) * other_factors
            slopes = offsets * (terms * factors[i] / _BANDWIDTH)[:, None]
            errors.append(np.abs(found[i] - slopes.sum(axis=0)).max() / np.abs(slopes).sum())
            if found is by_samples:
                errors.append(abs(by_weights[i] - terms.sum()) / np.abs(terms).sum())
    return float(max(errors))


def _sum_error(data: SimpleNamespace, result: np.ndarray) -> Accuracy:
    return oracle.sum_accuracy("gaussian", _BANDWIDTH, data.points, data.samples, data.weights, result)


def _problems(quick: bool) -> SimpleNamespace:
    count, side = (25, 500) if quick else (10_000, 10_000)
    points, samples = (uniform(count * 100, 3, "float32", seed) for seed in (1, 0))
    arrays = points, samples, field(samples)
    return SimpleNamespace(
        many=[array.reshape(count, 100, *array.shape[1:]) for array in arrays], one=[a[:side] for a in arrays]
    )


def _batch_error(data: SimpleNamespace, result: np.ndarray) -> Accuracy:
    arrays = (*data.one, result) if result.ndim == 1 else (array[-1] for array in (*data.many, result))
    return oracle.sum_accuracy("gaussian", _BANDWIDTH, *arrays)


CASES = [
    Case(
        name="gradients/forward-and-backward",
        title="A sum of 50,000 samples at 20,000 points, and its gradients",
        workload=_workload,
        tools=[
            Tool("gpukern", partial(_in_torch, _ours, 1), needs="torch", note="in PyTorch"),
            Tool(
                "jax",
                _jax,
                needs="jax",
                note="jit and lax.scan, the exponent as one product",
                extrapolate=_PART,
            ),
            Tool(
                "pykeops",
                partial(_in_torch, _keops, _PART),
                needs="pykeops",
                note="OpenMP, -march=native -ffast-math",
                extrapolate=_PART,
            ),
        ],
        error=_gradient_error,
        tolerance=1e-5,
        targets=[Faster(10, than="pykeops"), Faster(4, than="jax")],
        dtype="float32",
    ),
    Case(
        name="gradients/beside-forward",
        title="The same under jax.jit, beside the sum alone",
        workload=_workload,
        tools=[
            Tool("gpukern", _ours_in_jax, needs="jax"),
            Tool("gpukern-forward", lambda data: partial(_ours, *_arrays(data)[:3]), error=_sum_error),
        ],
        error=_gradient_error,
        tolerance=1e-5,
        targets=[Within(4, of="gpukern-forward")],
        together=True,
        repeats=5,
        dtype="float32",
    ),
    Case(
        name="gradients/batches",
        title="10,000 sums of 100 samples at 100 points, and one of as many pairs",
        workload=_problems,
        tools=[
            Tool("gpukern", lambda data: partial(_ours, *data.many)),
            Tool("gpukern-one", lambda data: partial(_ours, *data.one), note="10,000 x 10,000"),
        ],
        error=_batch_error,
        targets=[Within(2, of="gpukern-one")],
        together=True,
        dtype="float32",
    ),
]
